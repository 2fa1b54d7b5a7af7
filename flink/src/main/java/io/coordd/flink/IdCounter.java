package io.coordd.flink;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.concurrent.CompletableFuture;
import org.apache.flink.api.common.JobStatus;
import org.apache.flink.runtime.checkpoint.CheckpointIDCounter;
import org.apache.flink.runtime.persistence.PossibleInconsistentStateException;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/** Hands out a job's checkpoint ids from blocks. Its record is {"last": ID} of the last block, so none comes twice. */
final class IdCounter implements CheckpointIDCounter {
    /** Small, since a failover skips the rest of a block, and a sink may do work for each id that was skipped. */
    private static final long BLOCK = 10;

    private final Nodes nodes;
    private final Grant grant;
    private final String key;
    private final String job;
    /** The ids from next to last are reserved and unused. Both are zero before the first block. */
    private long next;
    private long last;

    IdCounter(Nodes nodes, Grant grant, String key, String job) {
        this.nodes = nodes;
        this.grant = grant;
        this.key = key;
        this.job = job;
    }

    @Override
    public void start() {}

    @Override
    public synchronized long getAndIncrement() throws Exception {
        if (next == 0 || next > last) {
            reserveFrom(INITIAL_CHECKPOINT_ID);
        }
        return next++;
    }

    @Override
    public synchronized long get() {
        try {
            return next != 0 ? next : reserved() + 1;
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            throw new IllegalStateException(e);
        }
    }

    /** Flink calls this to go on after a savepoint's id. If higher ids have been reserved, it goes on after those. */
    @Override
    public synchronized void setCount(long id) throws Exception {
        reserveFrom(Math.max(id, INITIAL_CHECKPOINT_ID));
    }

    private void reserveFrom(long lowest) throws Exception {
        long first = Math.max(lowest, reserved() + 1);
        long end = Math.addExact(first, BLOCK - 1);
        byte[] value = Json.bytes(Json.object().put("last", end));
        grant.put(Json.object().put("key", key).put("job", job).put("value", value));
        next = first;
        last = end;
    }

    /** Returns the highest id that any JobManager has reserved. */
    private long reserved() throws IOException, InterruptedException {
        if (last != 0) {
            return last;
        }
        JsonNode records = nodes.read(key);
        if (records.isEmpty()) {
            return 0;
        }
        JsonNode stored = Json.value(records.get(0)).path("last");
        if (!stored.isIntegralNumber()) {
            throw new IOException("The record " + key + " in coordd is unreadable");
        }
        return stored.asLong();
    }

    @Override
    public CompletableFuture<Void> shutdown(JobStatus status) {
        try {
            if (status.isGloballyTerminalState()) {
                grant.remove(key);
            }
            return CompletableFuture.completedFuture(null);
        } catch (Grant.Refused | PossibleInconsistentStateException e) {
            return CompletableFuture.failedFuture(e);
        }
    }
}
