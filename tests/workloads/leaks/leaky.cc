// leaky.c in C++: the blocks are those of the standard library's containers.
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "../workload.h"

static auto &sessions = *new std::map<size_t, std::vector<char>>;

FRAME void remember()
{
    sessions[sessions.size()].reserve(16384);
}

FRAME size_t render()
{
    std::string page;

    page.reserve(262144);
    return page.capacity();
}

FRAME void serve()
{
    for (int request = 0; request < 2048; request++) {
        render();
        remember();
    }
}

int main(int argc, char **argv)
{
    for (long rounds = argc > 1 ? number(argv[1]) : 0; rounds > 0; rounds--)
        serve();
    while (argc == 1 && std::cout << "ready" << std::endl && std::cin.get() != EOF)
        serve();
    return 0;
}
