/**
 * Spins under 30 frames for the given seconds. Each is a method of its own, which costs the walker
 * more than a recursion. Run it with -XX:-Inline to keep them apart.
 */
class Deep {
    static volatile long spins = 1;

    public static void main(String[] arguments) {
        for (int i = 0; i < 20000; i++) descend1();
        spins = 1000000;
        System.out.println("ready");
        long end = System.nanoTime() + (long) (Double.parseDouble(arguments[0]) * 1e9);
        while (System.nanoTime() < end) descend1();
    }

    static long descend1() { return descend2() + 1; }
    static long descend2() { return descend3() + 1; }
    static long descend3() { return descend4() + 1; }
    static long descend4() { return descend5() + 1; }
    static long descend5() { return descend6() + 1; }
    static long descend6() { return descend7() + 1; }
    static long descend7() { return descend8() + 1; }
    static long descend8() { return descend9() + 1; }
    static long descend9() { return descend10() + 1; }
    static long descend10() { return descend11() + 1; }
    static long descend11() { return descend12() + 1; }
    static long descend12() { return descend13() + 1; }
    static long descend13() { return descend14() + 1; }
    static long descend14() { return descend15() + 1; }
    static long descend15() { return descend16() + 1; }
    static long descend16() { return descend17() + 1; }
    static long descend17() { return descend18() + 1; }
    static long descend18() { return descend19() + 1; }
    static long descend19() { return descend20() + 1; }
    static long descend20() { return descend21() + 1; }
    static long descend21() { return descend22() + 1; }
    static long descend22() { return descend23() + 1; }
    static long descend23() { return descend24() + 1; }
    static long descend24() { return descend25() + 1; }
    static long descend25() { return descend26() + 1; }
    static long descend26() { return descend27() + 1; }
    static long descend27() { return descend28() + 1; }
    static long descend28() { return descend29() + 1; }

    static long descend29() {
        long count = 0;
        while (count < spins) count++;
        return count;
    }
}
