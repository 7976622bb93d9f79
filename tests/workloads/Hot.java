/** Works in one compiled method, says "ready", and waits for its input to end. */
public class Hot {
    static long fib(int n) {
        return n < 2 ? n : fib(n - 1) + fib(n - 2);
    }

    public static void main(String[] arguments) throws java.io.IOException {
        long sum = 0;
        for (int i = 0; i < 150; i++) sum += fib(30);
        System.out.println(sum > 0 ? "ready" : "wrong");
        System.in.read();
    }
}
