package io.coordd.flink;

import java.io.IOException;
import java.util.UUID;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.BiConsumer;
import org.apache.flink.runtime.persistence.PossibleInconsistentStateException;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;

/**
 * One spell as the leading JobManager, and the only way to write to coordd.
 *
 * <p>A write is repeated under one number until its outcome is known. If it stays unknown, the grant ends. Otherwise
 * this JobManager would go on from a checkpoint older than one that coordd may hold, and abort output that a later
 * JobManager expects to find. The next grant reads the records afresh, and its token shuts out the lost write.
 */
final class Grant {
    /** coordd made no change, and never will for this write. */
    static final class Refused extends IOException {
        private static final long serialVersionUID = 1L;

        Refused(String message) {
            super(message);
        }
    }

    final long token;
    /** What Flink calls this grant. */
    final UUID session = UUID.randomUUID();

    private final Nodes nodes;
    private final String contender;
    private final BiConsumer<Grant, String> onEnd;
    /** coordd takes one write at a time. The lock is fair, so that a busy job does not starve the others. */
    private final Lock turn = new ReentrantLock(true);
    private long sequence;
    private volatile boolean ended;

    /** onEnd is told once, with the reason, and must not block. */
    Grant(Nodes nodes, String contender, long token, BiConsumer<Grant, String> onEnd) {
        this.nodes = nodes;
        this.contender = contender;
        this.token = token;
        this.onEnd = onEnd;
    }

    boolean hasEnded() {
        return ended;
    }

    synchronized void end(String reason) {
        if (!ended) {
            ended = true;
            onEnd.accept(this, reason);
        }
    }

    /** Stores a record, in place of any with its key. */
    void put(ObjectNode record) throws Refused, PossibleInconsistentStateException {
        write(Json.object().set("put", record));
    }

    /** Removes a record, which need not exist. */
    void remove(String key) throws Refused, PossibleInconsistentStateException {
        write(Json.object().put("remove", key));
    }

    /** Removes the records whose keys start with prefix. */
    void removeAll(String prefix) throws Refused, PossibleInconsistentStateException {
        write(Json.object().put("removePrefix", prefix));
    }

    /** Says where a component is reached. An empty address takes that back. */
    void publish(String component, String address) throws Refused, PossibleInconsistentStateException {
        ObjectNode change = Json.object();
        change.putObject("publish").put("component", component).put("address", address)
                .put("session", session.toString());
        write(change);
    }

    private void write(ObjectNode change) throws Refused, PossibleInconsistentStateException {
        ObjectNode request = nodes.request().put("contender", contender).put("token", token);
        request.putArray("changes").add(change);
        turn.lock();
        try {
            if (ended) {
                throw deposed();
            }
            repeat(request.put("sequence", ++sequence));
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            throw unknown("the write was interrupted");
        } finally {
            turn.unlock();
        }
    }

    private void repeat(ObjectNode request) throws Refused, PossibleInconsistentStateException, InterruptedException {
        long began = System.nanoTime();
        for (int failures = 0; ; nodes.pauseAfter(++failures)) {
            try {
                judge(nodes.call("Write", request), failures > 0);
                return;
            } catch (CallException e) {
                if (e.refused && failures == 0) {
                    throw new Refused(nodes.describe(e));
                }
                long longest = nodes.settings.timeout.plus(Nodes.PATIENCE).toNanos();
                if (e.refused || ended || System.nanoTime() - began > longest) {
                    throw unknown(nodes.describe(e));
                }
            }
        }
    }

    /** Returns if the write is done. repeated means that an earlier try got no answer. */
    private void judge(JsonNode outcome, boolean repeated) throws Refused, PossibleInconsistentStateException {
        switch (outcome.path("kind").asText()) {
            case "KIND_DONE":
                return;
            case "KIND_OVER_LIMIT":
                throw new Refused("coordd refused a write, and changed nothing: " + outcome.path("detail").asText());
            case "KIND_FENCED":
                end("coordd refused its token");
                if (repeated) {
                    throw unknown("this JobManager was deposed meanwhile");
                }
                throw deposed();
            default:
                throw unknown("coordd answered " + outcome);
        }
    }

    private Refused deposed() {
        return new Refused("This JobManager no longer leads " + nodes.settings.election + ", and may change nothing");
    }

    private PossibleInconsistentStateException unknown(String why) {
        String message = "the outcome of a write is unknown: " + why;
        end(message);
        return new PossibleInconsistentStateException(message, null);
    }
}
