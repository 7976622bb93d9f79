using System;
using System.Runtime.InteropServices;

namespace Shop;

/// <summary>Runs work by the thread's CPU time, and names the thread for the part that counts.</summary>
static class Phase
{
    const int ThreadCpuClock = 3;
    const int SetName = 15;

    [DllImport("libc")]
    static extern unsafe int clock_gettime(int clock, long* time);

    [DllImport("libc")]
    static extern int prctl(int option, string name);

    public static unsafe double CpuSeconds()
    {
        long* time = stackalloc long[2];
        clock_gettime(ThreadCpuClock, time);
        return time[0] + time[1] / 1e9;
    }

    public static void Name(string name) => prctl(SetName, name);

    /// <summary>Waits for a line of input, so that a test can attach first.</summary>
    public static void AwaitStart()
    {
        Console.WriteLine("ready");
        Console.ReadLine();
    }

    public static void Repeat(Action work, double seconds)
    {
        double end = CpuSeconds() + seconds;
        while (CpuSeconds() < end)
            work(); // calls the work
    }

    /// <summary>The thread is "measured" once the work has run for a while.</summary>
    public static void Measure(Action work, double seconds)
    {
        Repeat(work, 0.15);
        Name("measured");
        Repeat(work, seconds); // repeats
        Name("between");
    }
}
