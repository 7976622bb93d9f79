// What the ELF seeds are compiled from: a little of each construct, and no headers.

extern "C" int puts(const char *);
extern "C" void consume(void *);

namespace shapes
{
static inline int square(int side)
{
    return side * side;
}

template <typename T> struct box {
    T side;
    __attribute__((always_inline)) T volume() const
    {
        return square(side) * side;
    }
    virtual ~box()
    {
        puts("gone");
    }
};

int total(int count)
{
    box<int> one;
    int sum = 0;

    for (one.side = 0; one.side < count; one.side++) {
        if (__builtin_expect(one.side == 1000, 0))
            __builtin_abort();
        sum += one.volume() + puts("step");
    }
    return sum;
}
} // namespace shapes

extern "C" {
int realigns(int len)
{
    alignas(64) char block[64];

    consume(__builtin_alloca(len));
    consume(block);
    return block[0];
}

void *pick()
{
    return (void *)realigns;
}
int chosen(int) __attribute__((ifunc("pick")));

int calls_chosen(int len)
{
    return chosen(len) + 1;
}
}
