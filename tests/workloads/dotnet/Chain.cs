using System;
using System.Collections.Generic;
using System.Runtime.CompilerServices;

namespace Shop;

/// <summary>Spends its time under one chain of calls, whose methods have names of many shapes.</summary>
class Cart
{
    long total;

    [MethodImpl(MethodImplOptions.NoInlining)]
    public long Order(int count)
    {
        var shelf = new Shelf<string>.Row();
        return total += shelf.Pick(new List<string>(), ref total, new double[1, 1], count); // calls Pick
    }

    // Optimized, it keeps no frame pointer.
    [MethodImpl(MethodImplOptions.NoInlining)]
    public static long Frameless(long count)
    {
        return Leaf(count) + 1; // calls Leaf
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static long Leaf(long count)
    { // Leaf starts
        long sum = 0;
        for (long i = 0; i < count; i++)
            sum = sum * 31 + i;
        return sum;
    } // Leaf ends
}

class Shelf<T>
{
    public class Row
    {
        [MethodImpl(MethodImplOptions.NoInlining)]
        public long Pick<U>(List<T> items, ref long total, double[,] prices, U count)
        {
            return Cart.Frameless((int)(object)count) + items.Count; // calls Frameless
        }
    }
}

static class Chain
{
    static readonly Cart cart = new();
    static long sum;

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Run()
    {
        sum += cart.Order(1000000); // calls Order
    }
}
