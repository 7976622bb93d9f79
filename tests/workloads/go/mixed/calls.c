void callback(void);

static volatile unsigned sink;

void c_spin(void)
{
    for (unsigned i = 0; i < 5000000; i++)
        sink += i;
}

void c_outer(void)
{
    callback();
    sink++;
}
