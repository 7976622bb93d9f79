using System;
using System.Diagnostics;
using System.IO;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Runtime.Loader;
using System.Threading;

namespace Shop;

interface IPriced
{
    long Price(long count);
}

class Apple : IPriced
{
    public long Price(long count) => count + 1;
}

class Pear : IPriced
{
    public long Price(long count) => count + 2;
}

class Plum : IPriced
{
    public long Price(long count) => count + 3;
}

/// <summary>Usage: SECONDS CASE... Each case has the main thread for so many seconds of CPU time.</summary>
static class Cases
{
    const MethodImplOptions Kept = MethodImplOptions.NoInlining;
    const MethodImplOptions Optimized = Kept | MethodImplOptions.AggressiveOptimization;

    static readonly IPriced[] goods = { new Apple(), new Pear(), new Plum() };
    static readonly object[] kept = new object[4096];
    static long sum;

    /// <summary>Nearly all of its time is in stubs, prologues and epilogues.</summary>
    [MethodImpl(Optimized)]
    static void Dispatch()
    {
        for (int i = 0; i < 100000; i++)
            sum += Tiny(goods[i % 3], i);
    }

    [MethodImpl(Optimized)]
    static long Tiny(IPriced good, long count) => good.Price(count) + good.Price(count + 1) + count;

    /// <summary>Called once, so the runtime replaces it on the stack.</summary>
    [MethodImpl(Kept)]
    static void Loop(double seconds)
    {
        double end = Phase.CpuSeconds() + seconds;
        for (long i = 0; i % 4096 != 0 || Phase.CpuSeconds() < end; i++)
        {
            if (i == 200000)
                Phase.Name("measured");
            sum += Cart.Leaf(i < 200000 ? 1 : 200);
        }
        Phase.Name("between");
    }

    [DllImport("libc")]
    static extern unsafe void qsort(int* items, nuint count, nuint size,
                                    delegate* unmanaged[Cdecl]<int*, int*, int> compare);

    [UnmanagedCallersOnly(CallConvs = new[] { typeof(CallConvCdecl) })]
    static unsafe int Compare(int* left, int* right)
    {
        sum += Cart.Leaf(100);
        return *left - *right;
    }

    /// <summary>Its frame has no fixed size.</summary>
    [MethodImpl(Kept)]
    static unsafe void Native()
    {
        int count = 300 + (int)(sum & 63);
        int* items = stackalloc int[count];
        for (int i = 0; i < count; i++)
            items[i] = i * 7919 % count;
        qsort(items, (nuint)count, sizeof(int), &Compare);
    }

    [MethodImpl(Kept)]
    static void Allocate()
    {
        for (int i = 0; i < 20000; i++)
            kept[i % kept.Length] = new long[i % 32];
        GC.Collect();
    }

    [MethodImpl(Kept)]
    static void Fail() => throw new InvalidOperationException();

    [MethodImpl(Kept)]
    static void Throw()
    {
        try
        {
            Fail();
        }
        catch (InvalidOperationException)
        {
            sum += Cart.Leaf(10000);
        }
    }

    /// <summary>The framework's own code, which is precompiled.</summary>
    [MethodImpl(Kept)]
    static void Library()
    {
        var numbers = new int[2000];
        for (int i = 0; i < numbers.Length; i++)
            numbers[i] = i * 7919 % numbers.Length;
        Array.Sort(numbers);
        sum += numbers[1];
    }

    [MethodImpl(Kept)]
    public static long Even() => Cart.Leaf(2000000) + 1;

    [MethodImpl(Kept)]
    public static long Odd() => Cart.Leaf(2000000) + 1;

    static int round;

    static void Collect()
    {
        for (int i = 0; i < 3; i++)
        {
            GC.Collect();
            GC.WaitForPendingFinalizers();
        }
    }

    [MethodImpl(Kept)]
    static void EmitAndCall(string name)
    {
        var method = new DynamicMethod("Calls" + name, typeof(long), null, true);
        var code = method.GetILGenerator();
        code.Emit(OpCodes.Call, typeof(Cases).GetMethod(name));
        code.Emit(OpCodes.Ldc_I8, 1L);
        code.Emit(OpCodes.Add);
        code.Emit(OpCodes.Ret);
        var call = method.CreateDelegate<Func<long>>();
        for (int i = 0; i < 10; i++)
            sum += call();
    }

    /// <summary>CallsEven and CallsOdd take turns at one address.</summary>
    static void Emit()
    {
        EmitAndCall(round++ % 2 == 0 ? "Even" : "Odd");
        Collect();
    }

#if !TRIMMED // A framework that was trimmed for another program may lack what these need.
    [MethodImpl(Kept)]
    static void LoadAndCall(string name)
    {
        var context = new AssemblyLoadContext(null, isCollectible: true);
        var plugin = context.LoadFromAssemblyPath(Path.Join(AppContext.BaseDirectory, name + ".dll"));
        var call = plugin.GetType("Plugin." + name).GetMethod("Call").CreateDelegate<Func<Func<long>, long>>();
        for (int i = 0; i < 10; i++)
            sum += call(name == "Even" ? Even : Odd);
        context.Unload();
    }

    /// <summary>So do the methods of two assemblies.</summary>
    static void Plugins()
    {
        LoadAndCall(round++ % 2 == 0 ? "Even" : "Odd");
        Collect();
    }

    /// <summary>The child has its parent's stack until it runs the program.</summary>
    [MethodImpl(Kept)]
    static void Spawn()
    {
        using var child = Process.Start("/bin/true");
        child.WaitForExit();
        sum += Cart.Leaf(2000000);
    }
#endif

    [MethodImpl(Kept)]
    static void Sleep() => Thread.Sleep(1000);

    static void Main(string[] arguments)
    {
        double seconds = double.Parse(arguments[0]);
        foreach (string name in arguments[1..])
        {
            switch (name)
            {
                case "await": Phase.AwaitStart(); break;
                case "loop": Loop(seconds); break;
                case "sleep": while (true) Sleep();
                default: Phase.Measure(Work(name), seconds); break; // measures
            }
        }
    }

    static Action Work(string name) => name switch
    {
        "chain" => Chain.Run,
        "dispatch" => Dispatch,
        "native" => Native,
        "allocate" => Allocate,
        "throw" => Throw,
        "library" => Library,
        "emit" => Emit,
#if !TRIMMED
        "spawn" => Spawn,
        "plugins" => Plugins,
#endif
        _ => throw new ArgumentException(name),
    };
}
