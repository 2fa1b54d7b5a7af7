package io.coordd.flink;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.function.Consumer;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/**
 * A thread that keeps one streaming call open on coordd's leader, through any failure, and hands over its events.
 *
 * <p>It hangs up on a stream only once a newer one works. coordd takes a contender that hangs up for dead, and the
 * silence that made this side try another node may have been its own pause for garbage collection.
 */
final class Subscription {
    private static final int MOST_OPEN = 8;

    private final Nodes nodes;
    private final String method;
    private final JsonNode request;
    private final Consumer<JsonNode> handler;
    private final Thread thread;
    /** Oldest first. */
    private final Deque<EventStream> open = new ArrayDeque<>();
    private long failingSince;
    private int failures;

    Subscription(Nodes nodes, String method, JsonNode request, Consumer<JsonNode> handler) {
        this.nodes = nodes;
        this.method = method;
        this.request = request;
        this.handler = handler;
        thread = new Thread(this::run, "coordd-" + method);
        thread.setDaemon(true);
    }

    void start() {
        thread.start();
    }

    /** Hangs up, and returns once the handler has had its last event. */
    void close() {
        thread.interrupt();
        try {
            thread.join();
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
    }

    private void run() {
        try {
            while (true) {
                try {
                    follow(nodes.pick());
                } catch (CallException e) {
                    if (failures++ == 0) {
                        failingSince = System.nanoTime();
                    }
                    // A change of coordd's leader is over sooner, and is no news.
                    if (e.refused || System.nanoTime() - failingSince > Nodes.PATIENCE.toNanos()) {
                        nodes.report(e);
                    }
                    nodes.pauseAfter(failures - 1);
                }
            }
        } catch (InterruptedException closed) {
            open.forEach(EventStream::close);
        }
    }

    /** Reads from the node at address, or from the leader that it names, until that fails. */
    private void follow(String address) throws CallException, InterruptedException {
        EventStream stream = open(address);
        JsonNode event = first(stream, address);
        String leader = event.path("leaderAddress").asText();
        if (Settings.isAddress(leader)) {
            // Only on a stream of its own does the leader see this process die. But the address that it advertises
            // may be out of reach from here, and then the relayed stream has to do.
            handle(event);
            EventStream direct = open(leader);
            try {
                event = first(direct, leader);
                stream = direct;
                address = leader;
            } catch (CallException e) {
                event = stream.next(Nodes.PATIENCE);
            }
        }
        while (open.getFirst() != stream) {
            open.removeFirst().close();
        }
        while (true) {
            handle(event);
            failures = 0;
            nodes.heardFrom(address, !event.has("leaderAddress"));
            try {
                event = stream.next(Nodes.PATIENCE);
            } catch (CallException e) {
                // If only the connection broke, the same node is the quickest way back. A silent one is not.
                if (e.silent) {
                    nodes.passOver(address);
                }
                throw e;
            }
        }
    }

    private void handle(JsonNode event) throws CallException {
        try {
            handler.accept(event);
        } catch (RuntimeException e) {
            throw new CallException("it sent an event that cannot be used (" + e + ")", true);
        }
    }

    private JsonNode first(EventStream stream, String address) throws CallException, InterruptedException {
        try {
            return stream.next(Nodes.PATIENCE);
        } catch (CallException e) {
            nodes.passOver(address);
            if (!e.silent) {
                open.remove(stream);
                stream.close();
            }
            throw e;
        }
    }

    private EventStream open(String address) {
        if (open.size() == MOST_OPEN) {
            open.removeFirst().close();
        }
        open.addLast(nodes.open(address, method, request));
        return open.getLast();
    }
}
