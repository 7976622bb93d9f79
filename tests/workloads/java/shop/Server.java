package shop;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;

/** The JDK's HTTP server on loopback. It prints its port, and ends with its input. */
public class Server {
    static long checksum(long x) {
        for (int i = 0; i < 100000; i++) x = x * 31 + (x >>> 7);
        return x;
    }

    static void handleRequest(HttpExchange exchange) throws IOException {
        byte[] body = (checksum(System.nanoTime()) + "\n").getBytes();
        exchange.sendResponseHeaders(200, body.length);
        exchange.getResponseBody().write(body);
        exchange.close();
    }

    public static void main(String[] arguments) throws IOException {
        System.setProperty("sun.net.httpserver.nodelay", "true");
        HttpServer server =
                HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 64);
        server.createContext("/", Server::handleRequest);
        server.start();
        System.out.println(server.getAddress().getPort());
        System.in.read();
        System.exit(0);
    }
}
