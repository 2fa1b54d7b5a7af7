package io.coordd.flink;

import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.util.HashSet;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Calls coordd's election service: on its leader if that is known, and after a failure on the next node. */
final class Nodes {
    /** How long a node gets to answer. A node waits two seconds for a leader, and a stream has an event each second. */
    static final Duration PATIENCE = Duration.ofSeconds(3);

    private static final Logger LOG = LoggerFactory.getLogger(Nodes.class);

    final Settings settings;

    private final HttpClient http;
    private final Set<String> reported = new HashSet<>();
    private String preferred;
    private int cursor;

    Nodes(Settings settings) {
        this.settings = settings;
        preferred = settings.addresses.get(0);
        HttpClient.Builder builder = HttpClient.newBuilder()
                .version(HttpClient.Version.HTTP_1_1)
                .proxy(HttpClient.Builder.NO_PROXY)
                .connectTimeout(PATIENCE);
        http = (settings.tls == null ? builder : builder.sslContext(settings.tls.context)).build();
    }

    /** Returns a request that names the election. */
    ObjectNode request() {
        return Json.object().put("election", settings.election);
    }

    /** Makes one try. */
    JsonNode call(String method, JsonNode request) throws CallException, InterruptedException {
        String address = pick();
        AtomicReference<HttpResponse.ResponseInfo> head = new AtomicReference<>();
        CompletableFuture<HttpResponse<byte[]>> answer = http.sendAsync(
                post(address, method, "application/json", Json.bytes(request)).timeout(PATIENCE).build(), info -> {
                    head.set(info);
                    return HttpResponse.BodySubscribers.ofByteArray();
                });
        CallException failure;
        try {
            // The request's own timeout ends with the headers, and a node can freeze after them.
            HttpResponse<byte[]> response = answer.get(2 * PATIENCE.toMillis(), TimeUnit.MILLISECONDS);
            if (response.statusCode() == 200) {
                return Json.message(response.body());
            }
            failure = CallException.fromStatus(response.statusCode(), response.body());
        } catch (CallException e) {
            failure = e;
        } catch (ExecutionException | TimeoutException e) {
            answer.cancel(true);
            failure = CallException.fromBrokenAnswer(head.get(), e);
        }
        if (!failure.refused) {
            passOver(address);
        }
        throw failure;
    }

    /**
     * Returns the records whose keys start with prefix, after every write that was answered. It tries each node, and
     * goes on for the timeout.
     */
    JsonNode read(String prefix) throws CallException, InterruptedException {
        long began = System.nanoTime();
        for (int failures = 1; ; failures++) {
            try {
                return call("Read", request().put("prefix", prefix)).path("records");
            } catch (CallException e) {
                boolean late = System.nanoTime() - began > settings.timeout.toNanos();
                if (e.refused || late && failures >= settings.addresses.size()) {
                    throw new CallException(describe(e), e.refused);
                }
            }
            pauseAfter(failures);
        }
    }

    /** Starts a streaming call. */
    EventStream open(String address, String method, JsonNode request) {
        // It has no timeout, since hanging up on a campaign tells coordd that this process has died.
        byte[] body = EventStream.frame(Json.bytes(request));
        EventStream stream = new EventStream();
        stream.belongTo(
                http.sendAsync(post(address, method, "application/connect+json", body).build(), stream::onResponse));
        return stream;
    }

    private HttpRequest.Builder post(String address, String method, String type, byte[] body) {
        String scheme = settings.tls == null ? "http://" : "https://";
        return HttpRequest.newBuilder(URI.create(scheme + address + "/coordd.v1.ElectionService/" + method))
                .header("Content-Type", type)
                .POST(HttpRequest.BodyPublishers.ofByteArray(body));
    }

    /** Tries each node at once, and then slows down. */
    void pauseAfter(int failures) throws InterruptedException {
        Thread.sleep(Math.min(500, 20L * (failures / settings.addresses.size())));
    }

    synchronized String pick() {
        return preferred;
    }

    /** Moves on from a node that failed, unless another thread has done so. */
    synchronized void passOver(String address) {
        for (int i = 0; i < settings.addresses.size() && preferred.equals(address); i++) {
            cursor = (cursor + 1) % settings.addresses.size();
            preferred = settings.addresses.get(cursor);
        }
    }

    /** Notes that a stream from the node works. */
    synchronized void heardFrom(String address, boolean isLeader) {
        if (isLeader) {
            preferred = address;
        }
        if (!reported.isEmpty()) {
            reported.clear();
            LOG.info("Reached coordd at {}", address);
        }
    }

    /** Logs each problem once, until coordd is heard from again. */
    synchronized void report(CallException problem) {
        if (reported.size() < 8 && reported.add(problem.getMessage())) {
            LOG.error("{}. Still trying.", describe(problem));
        }
    }

    String describe(CallException problem) {
        return "Cannot use coordd at " + String.join(",", settings.addresses) + ": " + problem.getMessage();
    }
}
