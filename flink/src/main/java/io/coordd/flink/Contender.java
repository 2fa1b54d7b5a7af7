package io.coordd.flink;

import java.lang.management.ManagementFactory;
import java.time.Duration;
import java.util.UUID;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.apache.flink.runtime.leaderelection.LeaderElectionDriver;
import org.apache.flink.runtime.leaderelection.LeaderInformation;
import org.apache.flink.runtime.persistence.PossibleInconsistentStateException;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.flink.util.concurrent.ExecutorThreadFactory;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** A JobManager's part in the election. It turns the tokens that coordd sends into grants, and tells Flink of them. */
final class Contender implements LeaderElectionDriver {
    private static final Logger LOG = LoggerFactory.getLogger(Contender.class);

    private final Nodes nodes;
    private final Listener flink;
    private final String id = UUID.randomUUID().toString();
    private final Subscription campaign;
    /** Has two threads, so that a renewal that hangs does not hold up the check for silence. */
    private final ScheduledExecutorService timers =
            Executors.newScheduledThreadPool(2, new ExecutorThreadFactory("coordd-timers"));
    /** Tells Flink and publishes addresses, in order. Flink holds a lock both when it calls and when it is called. */
    private final ExecutorService inOrder =
            Executors.newSingleThreadExecutor(new ExecutorThreadFactory("coordd-leadership"));

    private volatile Grant latest;
    private volatile long confirmedAt;
    private volatile boolean flinkListens = true;

    Contender(Nodes nodes, Listener flink) {
        this.nodes = nodes;
        this.flink = flink;
        ObjectNode request = nodes.request();
        request.putObject("contender")
                .put("id", id)
                .put("name", ManagementFactory.getRuntimeMXBean().getName())
                .put("timeoutMillis", nodes.settings.timeout.toMillis());
        campaign = new Subscription(nodes, "Campaign", request, this::onEvent);
    }

    void start() {
        campaign.start();
        long period = Math.min(1000, nodes.settings.timeout.toMillis() / 5);
        timers.scheduleWithFixedDelay(() -> tryOnce("Renew"), period, period, TimeUnit.MILLISECONDS);
        timers.scheduleWithFixedDelay(this::checkForSilence, period, period, TimeUnit.MILLISECONDS);
    }

    /** Returns the latest grant, which may have ended, or null if there has been none. */
    Grant latest() {
        return latest;
    }

    private void onEvent(JsonNode event) {
        long token = event.path("token").asLong();
        Grant last = latest;
        if (last != null && token == last.token) {
            confirmedAt = System.nanoTime();
            if (last.hasEnded()) {
                // Only this side has ended it. Writing again needs a new token, so coordd must end it too.
                tryOnce("Resign");
            }
            return;
        }
        if (last != null) {
            last.end("coordd has ended its grant");
        }
        if (token > (last == null ? 0 : last.token)) {
            Grant grant = new Grant(nodes, id, token, this::onEnd);
            LOG.info("This JobManager leads {}, with token {}", nodes.settings.election, token);
            confirmedAt = System.nanoTime();
            // Nothing can end the grant before its start is in the queue, or look for it before it is the latest.
            synchronized (grant) {
                latest = grant;
                tellFlink(() -> flink.onGrantLeadership(grant.session));
            }
        } else if (token != 0) {
            // coordd has lost its data, and counts from the start. It is safe to go on only from a fresh process.
            tellFlink(() -> flink.onError(new IllegalStateException(
                    "coordd granted token " + token + " after " + last.token + ", so it is not the same cluster")));
        }
    }

    private void onEnd(Grant grant, String reason) {
        LOG.info("This JobManager no longer leads {} with token {}: {}", nodes.settings.election, grant.token, reason);
        tellFlink(flink::onRevokeLeadership);
    }

    /** Safety does not rest on this clock. It only stops a JobManager that is cut off from holding on to its tasks. */
    private void checkForSilence() {
        Grant grant = latest;
        Duration longest = nodes.settings.timeout.plus(Nodes.PATIENCE);
        if (grant != null && System.nanoTime() - confirmedAt > longest.toNanos()) {
            grant.end("it has not heard from coordd for " + longest.toSeconds() + " s");
        }
    }

    /** Makes a call whose failure needs no handling: it is made again soon, and the campaign logs what is wrong. */
    private void tryOnce(String method) {
        try {
            nodes.call(method, nodes.request().put("contender", id));
        } catch (CallException e) {
            LOG.debug("{} failed: {}", method, e.getMessage());
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
    }

    private void tellFlink(Runnable call) {
        try {
            inOrder.execute(() -> {
                if (flinkListens) {
                    call.run();
                }
            });
        } catch (RejectedExecutionException e) {
            LOG.debug("Flink is told nothing more, since the contender has left");
        }
    }

    @Override
    public boolean hasLeadership() {
        Grant grant = latest;
        return grant != null && !grant.hasEnded();
    }

    @Override
    public void publishLeaderInformation(String component, LeaderInformation information) {
        Grant grant = latest;
        // Flink may still be confirming an earlier grant.
        if (grant == null || !information.isEmpty() && !grant.session.equals(information.getLeaderSessionID())) {
            return;
        }
        inOrder.execute(() -> {
            try {
                grant.publish(component, information.isEmpty() ? "" : information.getLeaderAddress());
            } catch (Grant.Refused | PossibleInconsistentStateException e) {
                // The end of a grant takes back its addresses. Otherwise nobody can find this leader.
                if (!grant.hasEnded()) {
                    flink.onError(e);
                }
            }
        });
    }

    @Override
    public void deleteLeaderInformation(String component) {
        publishLeaderInformation(component, LeaderInformation.empty());
    }

    /** Keeps the grant until {@link #leave}: Flink closes its driver before it asks to remove the cluster's data. */
    @Override
    public void close() {
        flinkListens = false;
    }

    /** Hands the election to a standby. The records stay. */
    void leave() {
        close();
        campaign.close();
        timers.shutdownNow();
        if (latest != null) {
            latest.end("it is shutting down");
        }
        inOrder.shutdownNow();
        // If this fails, coordd still sees the stream end, or the timeout pass.
        tryOnce("Resign");
    }

    @Override
    public String toString() {
        return "coordd contender " + id;
    }
}
