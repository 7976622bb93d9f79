using System.Runtime.CompilerServices;

/// <summary>Spins under the chain that recordings and the fuzzer's seeds hold.</summary>
class Spin
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    static long inner(int count) { long sum = 0; while (count-- > 0) sum += count; return sum; }
    [MethodImpl(MethodImplOptions.NoInlining)]
    static long middle<T>(T[] items) => inner(items.Length * 1000) + 1;
    [MethodImpl(MethodImplOptions.NoInlining)]
    static long outer() => middle(new string[10]) + 1;
    static void Main() { while (true) outer(); }
}
