package io.coordd.flink;

import static io.coordd.flink.TestJobManager.JOB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.flink.api.common.JobStatus;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.checkpoint.CheckpointIDCounter;
import org.apache.flink.runtime.checkpoint.CheckpointProperties;
import org.apache.flink.runtime.checkpoint.CheckpointRetentionPolicy;
import org.apache.flink.runtime.checkpoint.CheckpointsCleaner;
import org.apache.flink.runtime.checkpoint.CompletedCheckpoint;
import org.apache.flink.runtime.checkpoint.CompletedCheckpointStore;
import org.apache.flink.runtime.dispatcher.NoOpExecutionPlanListener;
import org.apache.flink.runtime.jobgraph.JobGraph;
import org.apache.flink.runtime.jobmanager.ExecutionPlanStore;
import org.apache.flink.runtime.leaderretrieval.LeaderRetrievalListener;
import org.apache.flink.runtime.persistence.PossibleInconsistentStateException;
import org.apache.flink.runtime.state.memory.ByteStreamStateHandle;
import org.apache.flink.runtime.state.testutils.TestCompletedCheckpointStorageLocation;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** What the services promise, against a real cluster. */
final class RulesTest {
    @TempDir
    Path storage;

    private final List<TestJobManager> managers = new ArrayList<>();
    private Configuration config;
    private Relay relay;

    @BeforeEach
    void start() throws IOException {
        config = TestJobManager.newCluster(storage);
        relay = new Relay(config.get(Settings.ADDR));
    }

    @AfterEach
    void stop() throws Exception {
        relay.paused = false;
        for (TestJobManager manager : managers) {
            manager.stop();
        }
        relay.stop();
    }

    private TestJobManager enter(Configuration with) throws Exception {
        managers.add(new TestJobManager(with));
        return managers.get(managers.size() - 1);
    }

    private TestJobManager lead(Configuration with) throws Exception {
        TestJobManager manager = enter(with);
        manager.awaitGrant();
        return manager;
    }

    private Configuration relayed(int timeoutSeconds) {
        return config.clone().set(Settings.ADDR, relay.address())
                .set(Settings.TIMEOUT, Duration.ofSeconds(timeoutSeconds));
    }

    private static CompletedCheckpointStore checkpoints(TestJobManager manager) throws Exception {
        return manager.checkpoints(2, Runnable::run);
    }

    private static void add(CompletedCheckpointStore store, long id) throws Exception {
        add(store, id, "file:/chk-" + id);
    }

    private static void add(CompletedCheckpointStore store, long id, String path) throws Exception {
        CompletedCheckpoint checkpoint = new CompletedCheckpoint(JOB, id, 1, 2, Map.of(), null,
                CheckpointProperties.forCheckpoint(CheckpointRetentionPolicy.NEVER_RETAIN_AFTER_TERMINATION),
                new TestCompletedCheckpointStorageLocation(new ByteStreamStateHandle("m", new byte[1]), path), null);
        store.addCheckpointAndSubsumeOldestOne(checkpoint, new CheckpointsCleaner(), () -> {});
    }

    private static List<Long> recovered(TestJobManager manager) throws Exception {
        return checkpoints(manager).getAllCheckpoints().stream()
                .map(CompletedCheckpoint::getCheckpointID)
                .collect(Collectors.toList());
    }

    private static ExecutionPlanStore plans(TestJobManager manager) throws Exception {
        ExecutionPlanStore plans = manager.services.getExecutionPlanStore();
        plans.start(NoOpExecutionPlanListener.INSTANCE);
        return plans;
    }

    private List<Path> files() throws IOException {
        try (Stream<Path> all = Files.walk(storage)) {
            return all.filter(Files::isRegularFile).sorted().collect(Collectors.toList());
        }
    }

    private List<String> keys() throws Exception {
        return new Nodes(new Settings(config)).read("").findValuesAsText("key");
    }

    @Test
    void aShutdownKeepsEverythingAndAStandbyGoesOn() throws Exception {
        TestJobManager first = lead(config);
        TestJobManager second = enter(config);
        plans(first).putExecutionPlan(new JobGraph(JOB, "the job"));
        CompletedCheckpointStore store = checkpoints(first);
        CheckpointIDCounter counter = first.counter();
        for (int i = 0; i < 11; i++) {
            add(store, counter.getAndIncrement());
        }
        store.shutdown(JobStatus.SUSPENDED, new CheckpointsCleaner());
        counter.shutdown(JobStatus.SUSPENDED).get();
        first.stop();

        second.awaitGrant();
        assertThat(recovered(second)).containsExactly(10L, 11L);
        assertThat(second.counter().getAndIncrement()).isEqualTo(21);
        assertThat(plans(second).recoverExecutionPlan(JOB).getName()).isEqualTo("the job");
        assertThat(files()).hasSize(3);
    }

    @Test
    void theEndOfAJobRemovesItsRecordsAndFiles() throws Exception {
        TestJobManager manager = lead(config);
        ExecutionPlanStore plans = plans(manager);
        plans.putExecutionPlan(new JobGraph(JOB, "before"));
        String longName = "ü\ud800".repeat(10_000);
        plans.putExecutionPlan(new JobGraph(JOB, longName));
        add(checkpoints(manager), manager.counter().getAndIncrement());
        assertThat(plans.recoverExecutionPlan(JOB).getName()).isEqualTo(longName);
        assertThat(keys()).hasSize(3);
        assertThat(files()).hasSize(2);

        plans.globalCleanupAsync(JOB, Runnable::run).get();
        manager.services.globalCleanupAsync(JOB, Runnable::run).get();
        assertThat(keys()).isEmpty();
        assertThat(files()).isEmpty();
    }

    @Test
    void theEndOfAnApplicationRemovesEverything() throws Exception {
        TestJobManager manager = lead(config);
        add(checkpoints(manager), 1);
        manager.election.close();
        manager.services.cleanupAllData();
        assertThat(keys()).isEmpty();
        assertThat(files()).isEmpty();
    }

    @Test
    void aCleanupSparesWhatTheNextLeaderWritesMeanwhile() throws Exception {
        TestJobManager manager = lead(relayed(15));
        add(checkpoints(manager), 1);
        relay.createAfterWrite = files().get(0).resolveSibling("during-the-end-of-a-job");
        manager.services.globalCleanupAsync(JOB, Runnable::run).get();
        assertThat(files()).containsExactly(relay.createAfterWrite);

        relay.createAfterWrite = files().get(0).resolveSibling("during-the-end-of-an-application");
        manager.services.cleanupAllData();
        assertThat(files()).containsExactly(relay.createAfterWrite);
    }

    @Test
    void aDeposedJobManagerWritesAndRemovesNothing() throws Exception {
        TestJobManager old = lead(relayed(3));
        CompletedCheckpointStore store = checkpoints(old);
        ExecutionPlanStore plans = plans(old);
        plans.putExecutionPlan(new JobGraph(JOB, "the job"));
        add(store, 1);
        List<String> keys = keys();
        List<Path> files = files();
        long token = old.grant().token;
        relay.paused = true;
        TestJobManager next = lead(config);
        assertThat(next.grant().token).isGreaterThan(token);

        assertThatThrownBy(() -> add(store, 2)).isInstanceOf(Grant.Refused.class);
        old.awaitRevocation();
        assertThatThrownBy(old.counter()::getAndIncrement).isInstanceOf(Grant.Refused.class);
        assertThatThrownBy(() -> store.shutdown(JobStatus.CANCELED, new CheckpointsCleaner()))
                .isInstanceOf(Grant.Refused.class);
        assertThatThrownBy(plans.globalCleanupAsync(JOB, Runnable::run)::get)
                .hasRootCauseInstanceOf(Grant.Refused.class);
        assertThatThrownBy(old.services.globalCleanupAsync(JOB, Runnable::run)::get)
                .hasRootCauseInstanceOf(Grant.Refused.class);
        assertThatThrownBy(old.services::cleanupAllData).isInstanceOf(Grant.Refused.class);
        assertThat(keys()).isEqualTo(keys);
        assertThat(files()).isEqualTo(files);
        assertThat(recovered(next)).containsExactly(1L);
    }

    @Test
    void aWriteWhoseAnswerIsLostIsRepeated() throws Exception {
        TestJobManager manager = lead(relayed(15));
        CompletedCheckpointStore store = checkpoints(manager);
        relay.answersToLose.set(3);
        add(store, 1);
        assertThat(relay.answersToLose).hasValue(0);
        assertThat(manager.grant().hasEnded()).isFalse();
        assertThat(recovered(manager)).containsExactly(1L);
    }

    @Test
    void anUnknownOutcomeKeepsTheFileAndEndsTheGrant() throws Exception {
        TestJobManager manager = lead(relayed(3));
        CompletedCheckpointStore store = checkpoints(manager);
        long token = manager.grant().token;
        relay.answersToLose.set(Integer.MAX_VALUE);
        assertThatThrownBy(() -> add(store, 1)).isInstanceOf(PossibleInconsistentStateException.class);
        relay.answersToLose.set(0);

        manager.awaitRevocation();
        manager.awaitGrant();
        assertThat(manager.grant().token).isGreaterThan(token);
        assertThat(recovered(manager)).containsExactly(1L);
        assertThatThrownBy(() -> add(store, 2)).as("a store of the earlier grant").isInstanceOf(Grant.Refused.class);
    }

    @Test
    void aWriteThatIsFencedAfterALostAnswerKeepsTheFile() throws Exception {
        TestJobManager old = lead(relayed(3));
        CompletedCheckpointStore store = checkpoints(old);
        TestJobManager next = enter(config);
        // The write is made, and its answers are lost until a repeat is told that its token is old.
        relay.answersToLose.set(Integer.MAX_VALUE);
        relay.pauseAtLoss = true;
        assertThatThrownBy(() -> add(store, 1)).isInstanceOf(PossibleInconsistentStateException.class);
        next.awaitGrant();
        assertThat(recovered(next)).containsExactly(1L);
    }

    @Test
    void anUnreadableCheckpointFailsTheRecovery() throws Exception {
        TestJobManager manager = lead(config);
        CompletedCheckpointStore store = checkpoints(manager);
        add(store, 1);
        add(store, 2);
        Path latest = files().get(1);
        Files.write(latest, new byte[] {1, 2, 3});
        assertThatThrownBy(() -> checkpoints(manager)).hasMessageContaining("checkpoint 2");
        Files.delete(latest);
        assertThatThrownBy(() -> checkpoints(manager)).hasMessageContaining("checkpoint 2");
        String key = keys().get(1);
        manager.grant().put(Json.object().put("key", key).put("value", new byte[] {1, 2, 3}));
        assertThatThrownBy(() -> checkpoints(manager)).hasMessageContaining(key).hasMessageContaining("unreadable");
    }

    @Test
    void anUnreadableCounterDoesNotStartAgain() throws Exception {
        TestJobManager manager = lead(config);
        manager.counter().getAndIncrement();
        manager.grant().put(Json.object().put("key", keys().get(0)));
        assertThatThrownBy(manager.counter()::getAndIncrement).hasMessageContaining("unreadable");
    }

    @Test
    void aRecordOverTheLimitIsRefusedAndLosesNothing() throws Exception {
        TestJobManager manager = lead(config);
        CompletedCheckpointStore store = checkpoints(manager);
        add(store, 1);
        add(store, 2);
        assertThatThrownBy(() -> add(store, 3, "file:/" + "x".repeat(5000))).isInstanceOf(Grant.Refused.class);
        assertThat(recovered(manager)).containsExactly(1L, 2L);
        assertThat(files()).hasSize(2);
        add(store, 4);
        assertThat(recovered(manager)).containsExactly(2L, 4L);
    }

    @Test
    void anAddressIsFoundAndGoesWithItsLeader() throws Exception {
        TestJobManager leader = enter(config);
        UUID session = leader.awaitGrant();
        BlockingQueue<String> heard = new LinkedBlockingQueue<>();
        enter(config).services.getDispatcherLeaderRetriever().start(new LeaderRetrievalListener() {
            @Override
            public void notifyLeaderAddress(String address, UUID id) {
                heard.add(address + " " + id);
            }

            @Override
            public void handleError(Exception error) {
                heard.add(error.toString());
            }
        });
        leader.election.confirmLeadershipAsync(session, "there").get();
        assertThat(heard.poll(60, TimeUnit.SECONDS)).isEqualTo("there " + session);
        leader.stop();
        assertThat(heard.poll(60, TimeUnit.SECONDS)).isEqualTo("null null");
    }
}
