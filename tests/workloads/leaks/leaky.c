/* leaky [ROUNDS]: a server with a leak, and the worked example of docs/finding-a-leak.md. In each
 * round remember() leaks 32 MiB, and render() takes 16 times as much and frees it all. Without
 * ROUNDS, it says "ready" and serves a round for each line of input. So do those beside it. */
#include "../workload.h"

struct session {
    struct session *next;
    char state[16384 - sizeof(struct session *)];
};

static struct session *volatile sessions;

FRAME void remember(void)
{
    struct session *session = malloc(sizeof(*session));

    CHECK(session);
    session->next = sessions;
    sessions = session;
}

FRAME void render(void)
{
    char *volatile page = malloc(262144);

    CHECK(page);
    page[0] = 1;
    free(page);
}

FRAME void serve(void)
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
    while (argc == 1 && puts("ready") >= 0 && fflush(stdout) == 0 && getchar() != EOF)
        serve();
    return 0;
}
