/* Spends 100 ms in each of two instantiations of a template, and in a lambda. */
#include "workload.h"

namespace shapes
{
template <typename Cell> struct Grid {
    FRAME void fill(long ms)
    {
        burn(ms);
    }
};
} // namespace shapes

int main()
{
    shapes::Grid<int>().fill(100);
    shapes::Grid<double>().fill(100);
    [](long ms) FRAME { burn(ms); }(100);
    return 0;
}
