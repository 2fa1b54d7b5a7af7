package io.coordd.flink;

import java.io.IOException;
import java.util.concurrent.Executor;
import org.apache.flink.api.common.JobID;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.execution.RecoveryClaimMode;
import org.apache.flink.runtime.checkpoint.CheckpointRecoveryFactory;
import org.apache.flink.runtime.checkpoint.CompletedCheckpointStore;
import org.apache.flink.runtime.jobmanager.DefaultExecutionPlanStore;
import org.apache.flink.runtime.jobmanager.ExecutionPlanStore;
import org.apache.flink.runtime.jobmanager.ExecutionPlanStoreUtil;
import org.apache.flink.runtime.jobmanager.NoOpExecutionPlanStoreWatcher;
import org.apache.flink.runtime.state.SharedStateRegistryFactory;
import org.apache.flink.streaming.api.graph.ExecutionPlan;

/** The services in the types of Flink 2. */
@SuppressWarnings("try") // The close that it inherits from Flink throws Exception.
final class Flink2HaServices extends HaServices implements CheckpointRecoveryFactory, ExecutionPlanStoreUtil {
    Flink2HaServices(Configuration config, Executor executor, Nodes nodes) throws IOException {
        super(config, executor, nodes);
    }

    @Override
    protected ExecutionPlanStore createExecutionPlanStore() throws IOException {
        return new DefaultExecutionPlanStore<>(
                plans(ExecutionPlan::getJobID, ExecutionPlan::getName), NoOpExecutionPlanStoreWatcher.INSTANCE, this);
    }

    @Override
    protected CheckpointRecoveryFactory createCheckpointRecoveryFactory() {
        return this;
    }

    @Override
    public CompletedCheckpointStore createRecoveredCompletedCheckpointStore(JobID job, int retained,
            SharedStateRegistryFactory sharedState, Executor executor, RecoveryClaimMode mode) throws Exception {
        return recoverCheckpoints(job, retained, executor, found -> sharedState.create(executor, found, mode));
    }
}
