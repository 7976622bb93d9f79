package shop;

/** Three methods that take a half, three tenths and a fifth of the given seconds. */
public class Shares {
    static long sink;

    static long large(long x) {
        for (int i = 0; i < 50000; i++) x = x * 31 + (x >>> 7);
        return x;
    }

    static long medium(long x) {
        for (int i = 0; i < 30000; i++) x = x * 31 + (x >>> 7);
        return x;
    }

    static long small(long x) {
        for (int i = 0; i < 20000; i++) x = x * 31 + (x >>> 7);
        return x;
    }

    public static void main(String[] arguments) {
        long end = System.nanoTime() + (long) (Double.parseDouble(arguments[0]) * 1e9);
        while (System.nanoTime() < end) sink = small(medium(large(sink)));
    }
}
