package org.apache.flink.runtime.checkpoint;

import io.coordd.flink.TestJobManager;
import java.nio.file.Path;
import java.util.concurrent.Executor;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.io.TempDir;

/** Flink's own tests of a checkpoint store. They can be inherited only in their package. */
final class CoorddCheckpointStoreContractTest extends CompletedCheckpointStoreTest {
    private TestJobManager manager;

    @BeforeEach
    void lead(@TempDir Path storage) throws Exception {
        manager = TestJobManager.leading(storage);
    }

    @AfterEach
    void stop() throws Exception {
        manager.stop();
    }

    @Override
    protected CompletedCheckpointStore createRecoveredCompletedCheckpointStore(int retained, Executor executor)
            throws Exception {
        return manager.checkpoints(retained, executor);
    }
}
