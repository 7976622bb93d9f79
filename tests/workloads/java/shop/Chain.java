package shop;

/** A known chain, main > run > a lambda > outer > inlined > leaf, for the given seconds. */
public class Chain {
    static long sink;

    static long inlined(long x) {
        return leaf(x) + 1; // calls leaf
    }

    static long outer(long x, String[] unused) {
        for (int i = 0; i < 100; i++) {
            x = inlined(x); // calls inlined
        }
        return x;
    }

    static void run(Runnable work, double seconds) {
        long end = System.nanoTime() + (long) (seconds * 1e9);
        while (System.nanoTime() < end) {
            work.run(); // calls the lambda
        }
    }

    public static void main(String[] arguments) throws java.io.IOException {
        Runnable work = () -> sink = outer(sink, arguments); // calls outer
        double seconds = Double.parseDouble(arguments[0]);
        run(work, 0.3);
        System.out.println("ready");
        Phase.begin("measured");
        run(work, seconds); // calls run
        Phase.begin("ending");
    }

    /** It has more bytecodes than either compiler inlines. */
    static long leaf(long x) {
        for (int i = 0; i < 50; i++) {
            x = (x ^ x >>> 7) * 31 + (x ^ x << 3) * 101;
            x = (x ^ x >>> 8) * 33 + (x ^ x << 4) * 103;
            x = (x ^ x >>> 9) * 35 + (x ^ x << 5) * 105;
            x = (x ^ x >>> 10) * 37 + (x ^ x << 6) * 107;
            x = (x ^ x >>> 11) * 39 + (x ^ x << 7) * 109;
            x = (x ^ x >>> 12) * 41 + (x ^ x << 8) * 111;
            x = (x ^ x >>> 13) * 43 + (x ^ x << 9) * 113;
            x = (x ^ x >>> 14) * 45 + (x ^ x << 10) * 115;
            x = (x ^ x >>> 15) * 47 + (x ^ x << 11) * 117;
            x = (x ^ x >>> 16) * 49 + (x ^ x << 12) * 119;
            x = (x ^ x >>> 17) * 51 + (x ^ x << 13) * 121;
            x = (x ^ x >>> 18) * 53 + (x ^ x << 14) * 123;
            x = (x ^ x >>> 19) * 55 + (x ^ x << 15) * 125;
            x = (x ^ x >>> 20) * 57 + (x ^ x << 16) * 127;
            x = (x ^ x >>> 21) * 59 + (x ^ x << 17) * 129;
            x = (x ^ x >>> 22) * 61 + (x ^ x << 18) * 131;
        }
        return x;
    }
}
