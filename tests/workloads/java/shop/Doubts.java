package shop;

import java.nio.charset.StandardCharsets;
import java.util.Collections;
import java.util.function.LongUnaryOperator;

/** Code of which the JVM keeps no exact record. Arguments: the seconds for each case, then the cases. */
public class Doubts {
    static long sink;
    static long end;

    static boolean hasTime() {
        return System.nanoTime() < end;
    }

    /** It has no call and no safepoint. */
    static long busy(long x) {
        x = x / (x >>> 40 | 3) + x * 31;
        x = x / (x >>> 41 | 5) + x * 33;
        x = x / (x >>> 42 | 7) + x * 35;
        return x / (x >>> 43 | 9) + x * 37 + 1;
    }

    static long apart(long x) {
        return x + 1;
    }

    static long idle(long x) {
        return apart(x);
    }

    /** Its time is in `busy`, and the next place that has a record is in `idle`. */
    static long both(long x) {
        return idle(busy(x));
    }

    static void inlined() {
        while (hasTime()) {
            for (int i = 0; i < 20000; i++) sink = both(sink);
        }
    }

    static void copy(long[] from, long[] to) {
        System.arraycopy(from, 0, to, 0, from.length);
    }

    static void copyTwice(long[] from, long[] to) {
        copy(from, to);
        copy(to, from);
    }

    static void intrinsic() {
        long[] from = new long[2000];
        long[] to = new long[2000];
        while (hasTime()) {
            for (int i = 0; i < 1000; i++) copyTwice(from, to);
        }
    }

    static long bottom(long x) {
        for (int i = 0; i < 50; i++) x = x * 31 + (x >>> 7);
        return x;
    }

    static long descend(long x, int depth) {
        return depth == 0 ? bottom(x) : descend(x, depth - 1);
    }

    static long top(long x) {
        return descend(x, 39);
    }

    static void deep() {
        while (hasTime()) {
            for (int i = 0; i < 2000; i++) sink = top(sink);
        }
    }

    static void nothing() {}

    static void callsNothing() {
        for (int i = 0; i < 1000; i++) nothing();
    }

    static void trampoline() {
        while (hasTime()) callsNothing();
    }

    interface Red {}

    interface Round {}

    static class Apple implements Red, Round {}

    /** The two checks push each other out of the class's cache of one. */
    static int classify(Object thing) {
        return (thing instanceof Red ? 1 : 0) + (thing instanceof Round ? 2 : 0);
    }

    static void casts() {
        Object apple = new Apple();
        while (hasTime()) {
            for (int i = 0; i < 20000; i++) sink += classify(apple);
        }
    }

    /** C2 puts loops of its own in place of these calls, which push one word or four. */
    static int compare(String one, String other, String part) {
        return one.compareTo(other) + one.indexOf(part) + one.indexOf("cx");
    }

    static String repeated(String text) {
        return String.join("", Collections.nCopies(40, text));
    }

    static void strings() {
        String one = repeated("abc") + "x";
        String other = repeated("abc") + "y";
        String wide = repeated("ab\u0416") + "y";
        for (int i = 0; i < 1500000; i++) {
            sink += compare(one, other, "cy") + compare(wide, other, "\u0416y");
        }
    }

    public static long tick() {
        return System.nanoTime();
    }

    static void ticks() {
        for (int i = 0; i < 2000000; i++) sink += tick();
    }

    /** Most of its time is in native code. */
    public static class Plugin000 implements LongUnaryOperator {
        public long applyAsLong(long x) {
            for (int i = 0; i < 20; i++) x += tick();
            return x;
        }
    }

    /** Runs one class after another at the same addresses, each in a thread of its name. */
    static void plugins() throws Exception {
        String original = Cases.classFile("Doubts$Plugin000");
        for (int round = 1; round <= 8; round++) {
            String name = "Plugin" + (100 + round);
            byte[] bytes = original.replace("Plugin000", name).getBytes(StandardCharsets.ISO_8859_1);
            System.gc();
            Cases.runPlugin(new Cases.Loader().make(bytes), name);
        }
    }

    static void gate() throws Exception {
        System.out.println("ready");
        System.in.read();
    }

    public static void main(String[] arguments) throws Exception {
        Thread.sleep(200);
        long nanoseconds = (long) (Double.parseDouble(arguments[0]) * 1e9);
        Phase.begin("measured");
        for (int i = 1; i < arguments.length; i++) {
            end = System.nanoTime() + nanoseconds;
            switch (arguments[i]) {
                case "inlined": inlined(); break;
                case "intrinsic": intrinsic(); break;
                case "deep": deep(); break;
                case "trampoline": trampoline(); break;
                case "casts": casts(); break;
                case "strings": strings(); break;
                case "ticks": ticks(); break;
                case "plugins": plugins(); break;
                case "gate": gate(); break;
                default: throw new IllegalArgumentException(arguments[i]);
            }
        }
        Phase.begin("ending");
    }
}
