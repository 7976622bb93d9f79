using System;
using System.Runtime.CompilerServices;

/// <summary>Spins under 30 frames for the given seconds. Each is a method of its own.</summary>
static class Deep
{
    const MethodImplOptions Kept = MethodImplOptions.NoInlining;

    static void Main(string[] arguments)
    {
        Console.WriteLine("ready");
        long end = Environment.TickCount64 + (long)(double.Parse(arguments[0]) * 1000);
        while (Environment.TickCount64 < end)
            Descend1();
    }

    [MethodImpl(Kept)] static long Descend1() => Descend2() + 1;
    [MethodImpl(Kept)] static long Descend2() => Descend3() + 1;
    [MethodImpl(Kept)] static long Descend3() => Descend4() + 1;
    [MethodImpl(Kept)] static long Descend4() => Descend5() + 1;
    [MethodImpl(Kept)] static long Descend5() => Descend6() + 1;
    [MethodImpl(Kept)] static long Descend6() => Descend7() + 1;
    [MethodImpl(Kept)] static long Descend7() => Descend8() + 1;
    [MethodImpl(Kept)] static long Descend8() => Descend9() + 1;
    [MethodImpl(Kept)] static long Descend9() => Descend10() + 1;
    [MethodImpl(Kept)] static long Descend10() => Descend11() + 1;
    [MethodImpl(Kept)] static long Descend11() => Descend12() + 1;
    [MethodImpl(Kept)] static long Descend12() => Descend13() + 1;
    [MethodImpl(Kept)] static long Descend13() => Descend14() + 1;
    [MethodImpl(Kept)] static long Descend14() => Descend15() + 1;
    [MethodImpl(Kept)] static long Descend15() => Descend16() + 1;
    [MethodImpl(Kept)] static long Descend16() => Descend17() + 1;
    [MethodImpl(Kept)] static long Descend17() => Descend18() + 1;
    [MethodImpl(Kept)] static long Descend18() => Descend19() + 1;
    [MethodImpl(Kept)] static long Descend19() => Descend20() + 1;
    [MethodImpl(Kept)] static long Descend20() => Descend21() + 1;
    [MethodImpl(Kept)] static long Descend21() => Descend22() + 1;
    [MethodImpl(Kept)] static long Descend22() => Descend23() + 1;
    [MethodImpl(Kept)] static long Descend23() => Descend24() + 1;
    [MethodImpl(Kept)] static long Descend24() => Descend25() + 1;
    [MethodImpl(Kept)] static long Descend25() => Descend26() + 1;
    [MethodImpl(Kept)] static long Descend26() => Descend27() + 1;
    [MethodImpl(Kept)] static long Descend27() => Descend28() + 1;
    [MethodImpl(Kept)] static long Descend28() => Descend29() + 1;

    [MethodImpl(Kept)]
    static long Descend29()
    {
        long count = 0;
        while (count < 1000000)
            count++;
        return count;
    }
}
