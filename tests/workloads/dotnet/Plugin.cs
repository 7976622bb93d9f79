using System;

namespace Plugin;

// Two assemblies that differ only in their names.
#if EVEN
public static class Even
#else
public static class Odd
#endif
{
    public static long Call(Func<long> work) => work() + 1;
}
