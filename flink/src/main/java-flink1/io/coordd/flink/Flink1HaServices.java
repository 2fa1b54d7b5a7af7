package io.coordd.flink;

import java.io.IOException;
import java.util.concurrent.Executor;
import org.apache.flink.api.common.JobID;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.execution.RestoreMode;
import org.apache.flink.runtime.checkpoint.CheckpointRecoveryFactory;
import org.apache.flink.runtime.checkpoint.CompletedCheckpointStore;
import org.apache.flink.runtime.jobgraph.JobGraph;
import org.apache.flink.runtime.jobmanager.DefaultJobGraphStore;
import org.apache.flink.runtime.jobmanager.JobGraphStore;
import org.apache.flink.runtime.jobmanager.JobGraphStoreUtil;
import org.apache.flink.runtime.jobmanager.NoOpJobGraphStoreWatcher;
import org.apache.flink.runtime.state.SharedStateRegistryFactory;

/** The services in the types of Flink 1.20. */
@SuppressWarnings("try") // The close that it inherits from Flink throws Exception.
final class Flink1HaServices extends HaServices implements CheckpointRecoveryFactory, JobGraphStoreUtil {
    Flink1HaServices(Configuration config, Executor executor, Nodes nodes) throws IOException {
        super(config, executor, nodes);
    }

    @Override
    protected JobGraphStore createJobGraphStore() throws IOException {
        return new DefaultJobGraphStore<>(
                plans(JobGraph::getJobID, JobGraph::getName), NoOpJobGraphStoreWatcher.INSTANCE, this);
    }

    @Override
    protected CheckpointRecoveryFactory createCheckpointRecoveryFactory() {
        return this;
    }

    @Override
    public CompletedCheckpointStore createRecoveredCompletedCheckpointStore(JobID job, int retained,
            SharedStateRegistryFactory sharedState, Executor executor, RestoreMode mode) throws Exception {
        return recoverCheckpoints(job, retained, executor, found -> sharedState.create(executor, found, mode));
    }
}
