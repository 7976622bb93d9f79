package shop;

import java.lang.reflect.Method;

/**
 * Virtual threads whose frames are in the heap. Each thread has one endpoint, and its chain is known
 * from that: ENDPOINT > [down > wide] x the endpoint's depth > its own work > spin. It yields on the way
 * down, so it may have several chunks, and at the bottom. Needs Java 21.
 *
 * <p>Arguments: the requests for each thread; and the bytes of garbage for each turn of work.
 */
public class Virtual {
    static volatile long sink;
    static volatile Object garbage;
    static int garbageBytes;

    static long spin(long x) {
        for (int i = 0; i < 4000; i++) x = x * 31 + (x >>> 7);
        return x;
    }

    static long browseWork() {
        for (int i = 0; i < 20; i++) sink = spin(pause());
        return sink;
    }

    static long orderWork() {
        for (int i = 0; i < 20; i++) sink = spin(pause());
        return sink;
    }

    static long pause() {
        garbage = new byte[garbageBytes];
        Thread.yield();
        return sink;
    }

    /** Some of its arguments are passed on the stack. */
    static long wide(int depth, boolean orders, long a, long b, long c, long d, long e, long f, long g) {
        if (depth % 16 == 15) pause();
        return down(depth - 1, orders) + a + b + c + d + e + f + g; // calls down
    }

    static long down(int depth, boolean orders) {
        if (depth == 0) return orders ? orderWork() : browseWork();
        return wide(depth, orders, 1, 2, 3, 4, 5, 6, depth) + 1; // calls wide
    }

    static void browse(int requests) {
        for (int i = 0; i < requests; i++) sink = down(3, false);
    }

    static void order(int requests) {
        for (int i = 0; i < requests; i++) sink = down(60, true);
    }

    public static void main(String[] arguments) throws Exception {
        Thread.sleep(200);
        int requests = Integer.parseInt(arguments[0]);
        garbageBytes = Integer.parseInt(arguments[1]);
        Method start = Thread.class.getMethod("startVirtualThread", Runnable.class);
        Thread[] threads = new Thread[4];
        for (int i = 0; i < threads.length; i++) {
            Runnable task = i % 2 == 0 ? () -> browse(requests) : () -> order(requests);
            threads[i] = (Thread) start.invoke(null, task);
        }
        for (Thread thread : threads) thread.join();
    }
}
