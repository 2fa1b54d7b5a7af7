package org.apache.flink.runtime.checkpoint;

import io.coordd.flink.TestJobManager;
import java.nio.file.Path;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.io.TempDir;

/** Flink's own tests of a checkpoint id counter. They can be inherited only in their package. */
final class CoorddIdCounterContractTest extends CheckpointIDCounterTestBase {
    @TempDir
    Path storage;

    private TestJobManager manager;

    @Override
    protected CheckpointIDCounter createCheckpointIdCounter() throws Exception {
        manager = TestJobManager.leading(storage);
        return manager.counter();
    }

    @AfterEach
    void stop() throws Exception {
        manager.stop();
    }
}
