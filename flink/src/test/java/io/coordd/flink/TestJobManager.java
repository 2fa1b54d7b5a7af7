package io.coordd.flink;

import java.nio.file.Path;
import java.util.Objects;
import java.util.UUID;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Executor;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.apache.flink.api.common.JobID;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.HighAvailabilityOptions;
import org.apache.flink.core.execution.RecoveryClaimMode;
import org.apache.flink.runtime.checkpoint.CheckpointIDCounter;
import org.apache.flink.runtime.checkpoint.CompletedCheckpointStore;
import org.apache.flink.runtime.highavailability.HighAvailabilityServices;
import org.apache.flink.runtime.leaderelection.LeaderContender;
import org.apache.flink.runtime.leaderelection.LeaderElection;
import org.apache.flink.runtime.state.SharedStateRegistry;

/** The services of one JobManager, on the real cluster that the Go tests name in the property coordd.addr. */
public final class TestJobManager implements LeaderContender {
    static final JobID JOB = new JobID(1, 2);

    final HighAvailabilityServices services;
    final LeaderElection election;
    private final BlockingQueue<Object> events = new LinkedBlockingQueue<>();

    TestJobManager(Configuration config) throws Exception {
        services = new CoorddHaServicesFactory().createHAServices(config, Runnable::run);
        election = services.getDispatcherLeaderElection();
        election.startLeaderElection(this);
    }

    /** Returns the leader of a new Flink cluster. */
    public static TestJobManager leading(Path storage) throws Exception {
        TestJobManager manager = new TestJobManager(newCluster(storage));
        manager.awaitGrant();
        return manager;
    }

    static Configuration newCluster(Path storage) {
        String addr = Objects.requireNonNull(System.getProperty("coordd.addr"), "run these tests by make test-flink");
        return new Configuration()
                .set(Settings.ADDR, addr)
                .set(HighAvailabilityOptions.HA_MODE, CoorddHaServicesFactory.class.getName())
                .set(HighAvailabilityOptions.HA_CLUSTER_ID, "/tests/" + UUID.randomUUID())
                .set(HighAvailabilityOptions.HA_STORAGE_PATH, storage.toUri().toString());
    }

    public CompletedCheckpointStore checkpoints(int retained, Executor executor) throws Exception {
        return services.getCheckpointRecoveryFactory().createRecoveredCompletedCheckpointStore(
                JOB, retained, SharedStateRegistry.DEFAULT_FACTORY, executor, RecoveryClaimMode.DEFAULT);
    }

    public CheckpointIDCounter counter() throws Exception {
        return services.getCheckpointRecoveryFactory().createCheckpointIDCounter(JOB);
    }

    Grant grant() throws Exception {
        return ((HaServices) services).grant();
    }

    UUID awaitGrant() throws InterruptedException {
        return await(UUID.class);
    }

    void awaitRevocation() throws InterruptedException {
        await(String.class);
    }

    private <T> T await(Class<T> kind) throws InterruptedException {
        Object event = events.poll(60, TimeUnit.SECONDS);
        if (!kind.isInstance(event)) {
            throw new AssertionError("the next event of the election is " + event);
        }
        return kind.cast(event);
    }

    /** Shuts down as Flink does. It may be called again. */
    public void stop() throws Exception {
        election.close();
        services.close();
    }

    @Override
    public void grantLeadership(UUID session) {
        events.add(session);
    }

    @Override
    public void revokeLeadership() {
        events.add("revoked");
    }

    @Override
    public void handleError(Exception error) {
        events.add(error);
    }
}
