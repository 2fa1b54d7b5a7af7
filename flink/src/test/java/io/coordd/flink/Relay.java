package io.coordd.flink;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.io.InputStream;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;

/** Stands between a JobManager and a real node, and loses what a test tells it to. */
final class Relay {
    /** How many of the next answers that say a write is done are lost. */
    final AtomicInteger answersToLose = new AtomicInteger();
    /** Whether renewals are lost, as if the JobManager were paused. It hears nothing on its streams either. */
    volatile boolean paused;
    /** Whether a lost answer starts a pause. */
    volatile boolean pauseAtLoss;
    /** A file to create once the node has answered a write, and before the JobManager hears of it. */
    volatile Path createAfterWrite;

    private final String node;
    private final HttpClient http = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    private final ExecutorService threads = Executors.newCachedThreadPool();
    private final HttpServer server;

    /** node must be the leader, or the JobManager goes around the relay to reach it. */
    Relay(String node) throws IOException {
        this.node = node;
        server = HttpServer.create(new InetSocketAddress(InetAddress.getByName("127.0.0.1"), 0), 0);
        server.createContext("/", this::pass);
        server.setExecutor(threads);
        server.start();
    }

    String address() {
        return "127.0.0.1:" + server.getAddress().getPort();
    }

    void stop() {
        server.stop(0);
        threads.shutdownNow();
    }

    private void pass(HttpExchange call) throws IOException {
        String path = call.getRequestURI().getPath();
        byte[] body = call.getRequestBody().readAllBytes();
        if (paused && !path.endsWith("/Write") && !path.endsWith("/Read")) {
            throw new IOException("lost");
        }
        HttpRequest request = HttpRequest.newBuilder(URI.create("http://" + node + path))
                .header("Content-Type", call.getRequestHeaders().getFirst("Content-Type"))
                .POST(HttpRequest.BodyPublishers.ofByteArray(body))
                .build();
        HttpResponse<InputStream> response = http.sendAsync(request, HttpResponse.BodyHandlers.ofInputStream()).join();
        try (InputStream answer = response.body()) {
            byte[] outcome = path.endsWith("/Write") ? answer.readAllBytes() : new byte[0];
            if (Json.parseOrMissing(outcome).path("kind").asText().equals("KIND_DONE")
                    && answersToLose.getAndUpdate(n -> Math.max(0, n - 1)) > 0) {
                paused |= pauseAtLoss;
                throw new IOException("lost");
            }
            if (outcome.length > 0 && createAfterWrite != null) {
                Files.write(createAfterWrite, outcome);
            }
            call.sendResponseHeaders(response.statusCode(), 0);
            call.getResponseBody().write(outcome);
            byte[] buffer = new byte[4096];
            for (int n; (n = answer.read(buffer)) > 0; ) {
                if (!paused || !path.endsWith("/Campaign")) {
                    call.getResponseBody().write(buffer, 0, n);
                    call.getResponseBody().flush();
                }
            }
        }
        call.close();
    }
}
