#!/bin/sh
# hotspot.sh FOLDER: runs for ever in outer > middle > inner, of which middle is interpreted.
set -eu
cd "$1"
cat >Busy.java <<'END'
class Busy {
    static volatile long sink;

    static long inner(long x) {
        for (int i = 0; i < 10000; i++) x = x * 31 + (x >>> 7);
        return x;
    }

    static long middle(long x) {
        return inner(x) + 1;
    }

    static void outer() {
        for (;;) sink = middle(sink);
    }

    public static void main(String[] arguments) {
        outer();
    }
}
END
exec java -Xmx64m -XX:+UseSerialGC -XX:+PerfDisableSharedMem -XX:TieredStopAtLevel=1 \
    -XX:CompileCommand=quiet -XX:CompileCommand=exclude,Busy::middle Busy.java
