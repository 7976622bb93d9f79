package shop;

import java.lang.reflect.Method;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.security.MessageDigest;
import java.util.function.LongUnaryOperator;
import java.util.zip.CRC32;

/** The frames that are hard to walk. Arguments: the seconds for each case, then the cases. */
public class Cases {
    static long sink;
    static long end;

    static boolean hasTime() {
        return System.nanoTime() < end;
    }

    interface Priced {
        long price(long x);
    }

    abstract static class Item implements Priced {
        abstract long weight(long x);
    }

    static class Book extends Item {
        public long price(long x) { return x + 1; }
        long weight(long x) { return x + 2; }
    }

    static class Lamp extends Item {
        public long price(long x) { return x + 3; }
        long weight(long x) { return x + 4; }
    }

    static class Sofa extends Item {
        public long price(long x) { return x + 5; }
        long weight(long x) { return x + 6; }
    }

    /** Nearly all of its time is in dispatch, prologues and epilogues, below an OSR method. */
    static void dispatch() {
        Item[] items = {new Book(), new Lamp(), new Sofa()};
        Priced[] priced = items.clone();
        while (hasTime()) {
            for (int i = 0; i < 30000; i++) {
                sink = priced[i % 3].price(items[i % 3].weight(sink));
            }
        }
    }

    static void copy(long[] from, long[] to) {
        System.arraycopy(from, 0, to, 0, from.length);
    }

    static void copies() {
        long[] from = new long[2000];
        long[] to = new long[2000];
        while (hasTime()) {
            for (int i = 0; i < 1000; i++) copy(from, to);
        }
    }

    static void intrinsics() throws Exception {
        byte[] bytes = new byte[512];
        MessageDigest[] digests = {
            MessageDigest.getInstance("SHA-256"), MessageDigest.getInstance("SHA-512")
        };
        CRC32 crc = new CRC32();
        while (hasTime()) {
            for (MessageDigest digest : digests) digest.update(bytes);
            for (int i = 0; i < 20; i++) {
                crc.update(bytes);
                sink += (long) (Math.pow(1.5 + i, sink % 7 + 0.3) + Math.sin(sink));
            }
        }
    }

    static void allocation() {
        Object[] kept = new Object[1 << 16];
        while (hasTime()) {
            for (int i = 0; i < kept.length; i++) kept[i * 31 % kept.length] = new int[i % 64];
        }
    }

    static long raise(int depth) {
        if (depth == 0) throw new IllegalStateException();
        return raise(depth - 1) + 1;
    }

    static void exceptions() {
        while (hasTime()) {
            try {
                raise(5);
            } catch (IllegalStateException expected) {
                sink++;
            }
        }
    }

    static native long across(long x);

    static long back(long x) {
        for (int i = 0; i < 300; i++) x = x * 31 + (x >>> 7);
        return x;
    }

    static void jni() {
        System.load(System.getProperty("library"));
        while (hasTime()) sink = across(sink);
    }

    static class Plain {
        long step(long x) { return x + 1; }
    }

    static class Late extends Plain {
        long step(long x) { return x + 2; }
    }

    static long assumes(Plain plain, int call) throws Exception {
        return plain.step(invalidates(call)); // returns to code that is gone
    }

    /** Loads a subclass, which undoes its compiled callers, and stays above them. */
    static long invalidates(int call) throws Exception {
        if (call < 0) {
            Class.forName("shop.Cases$Late");
            afterwards();
        }
        return call;
    }

    static void afterwards() {
        while (hasTime()) sink = back(sink);
    }

    /** Needs -Xbatch, and `invalidates` not to be inlined. */
    static void deoptimized() throws Exception {
        Plain plain = new Plain();
        for (int call = 50000; call >= -1; call--) sink += assumes(plain, call);
    }

    public static class Plugin000 implements LongUnaryOperator {
        public long applyAsLong(long x) {
            for (int i = 0; i < 100; i++) x = x * 31 + (x >>> 7);
            return x;
        }
    }

    static class Loader extends ClassLoader {
        LongUnaryOperator make(byte[] bytes) throws Exception {
            Class<?> made = defineClass(null, bytes, 0, bytes.length);
            return (LongUnaryOperator) made.getConstructor().newInstance();
        }
    }

    static String classFile(String name) throws Exception {
        Path path = Paths.get(Cases.class.getResource(name + ".class").toURI());
        return new String(Files.readAllBytes(path), StandardCharsets.ISO_8859_1);
    }

    /** Runs one class after another at the same addresses, each in a thread of its name. */
    static void unloading() throws Exception {
        String original = classFile("Cases$Plugin000");
        for (int round = 1; round <= 8; round++) {
            String name = "Plugin" + (100 + round);
            byte[] bytes = original.replace("Plugin000", name).getBytes(StandardCharsets.ISO_8859_1);
            runPlugin(new Loader().make(bytes), name);
            System.gc();
        }
    }

    static void runPlugin(LongUnaryOperator plugin, String name) throws Exception {
        LongUnaryOperator[] held = {plugin};
        Thread thread = new Thread(() -> {
            for (int i = 0; i < 60000; i++) sink = held[0].applyAsLong(sink);
        }, name);
        thread.start();
        thread.join();
        held[0] = null;
    }

    public static void main(String[] arguments) throws Exception {
        Thread.sleep(200);
        long nanoseconds = (long) (Double.parseDouble(arguments[0]) * 1e9);
        Phase.begin("measured");
        for (int i = 1; i < arguments.length; i++) {
            end = System.nanoTime() + nanoseconds;
            switch (arguments[i]) {
                case "dispatch": dispatch(); break;
                case "copies": copies(); break;
                case "intrinsics": intrinsics(); break;
                case "allocation": allocation(); break;
                case "exceptions": exceptions(); break;
                case "jni": jni(); break;
                case "deoptimized": deoptimized(); break;
                case "unloading": unloading(); break;
                default: throw new IllegalArgumentException(arguments[i]);
            }
        }
        Phase.begin("ending");
    }
}
