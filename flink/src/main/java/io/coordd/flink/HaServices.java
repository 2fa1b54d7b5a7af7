package io.coordd.flink;

import java.io.IOException;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Locale;
import java.util.Objects;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Function;
import org.apache.flink.api.common.JobID;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.fs.FileStatus;
import org.apache.flink.core.fs.FileSystem;
import org.apache.flink.core.fs.Path;
import org.apache.flink.runtime.blob.BlobUtils;
import org.apache.flink.runtime.checkpoint.CheckpointIDCounter;
import org.apache.flink.runtime.checkpoint.CheckpointStoreUtil;
import org.apache.flink.runtime.checkpoint.CompletedCheckpoint;
import org.apache.flink.runtime.checkpoint.CompletedCheckpointStore;
import org.apache.flink.runtime.checkpoint.DefaultCompletedCheckpointStore;
import org.apache.flink.runtime.checkpoint.DefaultCompletedCheckpointStoreUtils;
import org.apache.flink.runtime.highavailability.AbstractHaServices;
import org.apache.flink.runtime.highavailability.FileSystemJobResultStore;
import org.apache.flink.runtime.highavailability.HighAvailabilityServicesUtils;
import org.apache.flink.runtime.leaderelection.LeaderElectionDriver;
import org.apache.flink.runtime.leaderretrieval.LeaderRetrievalService;
import org.apache.flink.runtime.state.SharedStateRegistry;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;

/**
 * All that is the same for Flink 1.20 and 2. A subclass for each adds the two methods whose types were renamed.
 *
 * <p>The records are plans/JOB, jobs/JOB/counter and jobs/JOB/checkpoints/ID. Their files are in plans/ and jobs/JOB/
 * under STORAGE_DIR/CLUSTER_ID/coordd. A store writes under the grant in which Flink made it, and never a later one.
 */
@SuppressWarnings("try") // The close that it inherits from Flink throws Exception.
abstract class HaServices extends AbstractHaServices {
    static final String REST = "rest";
    static final String PLANS = "plans/";

    private static final CheckpointStoreUtil CHECKPOINT_NAMES = new CheckpointStoreUtil() {
        /** Pads with zeros, since Flink finds the latest checkpoint by sorting the names. */
        @Override
        public String checkpointIDToName(long id) {
            return String.format(Locale.ROOT, "%019d", id);
        }

        @Override
        public long nameToCheckpointID(String name) {
            return Long.parseLong(name);
        }
    };

    private final Nodes nodes;
    private final Path files;
    /** Empty until Flink enters the election, which a TaskManager never does. */
    private final AtomicReference<Contender> contender;
    private final Addresses addresses;

    HaServices(Configuration config, Executor executor, Nodes nodes) throws IOException {
        this(config, executor, nodes, new AtomicReference<>());
    }

    private HaServices(Configuration config, Executor executor, Nodes nodes, AtomicReference<Contender> contender)
            throws IOException {
        super(config, flink -> enter(nodes, flink, contender), executor, BlobUtils.createBlobStoreFromConfig(config),
                FileSystemJobResultStore.fromConfiguration(config, executor));
        this.nodes = nodes;
        this.contender = contender;
        files = new Path(HighAvailabilityServicesUtils.getClusterHighAvailableStoragePath(config), "coordd");
        addresses = new Addresses(nodes);
    }

    private static Contender enter(Nodes nodes, LeaderElectionDriver.Listener flink, AtomicReference<Contender> slot) {
        Contender entering = new Contender(nodes, flink);
        Contender earlier = slot.getAndSet(entering);
        if (earlier != null) {
            earlier.leave();
        }
        entering.start();
        return entering;
    }

    final Grant grant() throws Grant.Refused {
        Grant grant = contender.get() == null ? null : contender.get().latest();
        if (grant == null) {
            throw new Grant.Refused("This process has never led " + nodes.settings.election);
        }
        return grant;
    }

    final <T extends Serializable> HandleStore<T> plans(Function<T, JobID> id, Function<T, String> name)
            throws Grant.Refused {
        return new HandleStore<>(nodes, grant(), PLANS, new Path(files, PLANS),
                plan -> Json.object().put("job", id.apply(plan).toString()).put("jobName", label(name.apply(plan))));
    }

    /** Cuts a job's name to fit in a record. Flink names an SQL job after all its sinks. */
    private static String label(String name) {
        return name.codePoints().limit(500)
                .map(point -> Character.getType(point) == Character.SURROGATE ? '?' : point)
                .collect(StringBuilder::new, StringBuilder::appendCodePoint, StringBuilder::append)
                .toString();
    }

    final CompletedCheckpointStore recoverCheckpoints(JobID job, int retained, Executor executor,
            Function<Collection<CompletedCheckpoint>, SharedStateRegistry> sharedState) throws Exception {
        HandleStore<CompletedCheckpoint> store = new HandleStore<>(nodes, grant(), keysOf(job) + "checkpoints/",
                new Path(files, keysOf(job)), checkpoint -> describe(job, checkpoint));
        Collection<CompletedCheckpoint> found =
                DefaultCompletedCheckpointStoreUtils.retrieveCompletedCheckpoints(store, CHECKPOINT_NAMES);
        return new DefaultCompletedCheckpointStore<>(
                retained, store, CHECKPOINT_NAMES, found, sharedState.apply(found), executor);
    }

    private static ObjectNode describe(JobID job, CompletedCheckpoint checkpoint) {
        ObjectNode record = Json.object().put("job", job.toString());
        record.putObject("checkpoint")
                .put("id", checkpoint.getCheckpointID())
                .put("completedUnixMillis", checkpoint.getCompletionTimestamp())
                .put("bytes", checkpoint.getStateSize())
                .put("path", checkpoint.getExternalPointer())
                .put("savepoint", checkpoint.getProperties().isSavepoint());
        return record;
    }

    // The next three methods implement interfaces that each subclass names in its own version of Flink.

    public final String jobIDToName(JobID job) {
        return job.toString();
    }

    public final JobID nameToJobID(String name) {
        return JobID.fromHexString(name);
    }

    public final CheckpointIDCounter createCheckpointIDCounter(JobID job) throws Grant.Refused {
        return new IdCounter(nodes, grant(), keysOf(job) + "counter", job.toString());
    }

    private static String keysOf(JobID job) {
        return "jobs/" + job + "/";
    }

    @Override
    protected final LeaderRetrievalService createLeaderRetrievalService(String component) {
        return addresses.retriever(component);
    }

    @Override
    protected final void internalClose() {
        addresses.close();
        if (contender.get() != null) {
            contender.get().leave();
        }
    }

    /** Flink calls this when an application has ended. If it throws, Flink keeps its own files too. */
    @Override
    protected final void internalCleanup() throws Exception {
        remove("", files);
    }

    @Override
    protected final void internalCleanupJobData(JobID job) throws Exception {
        remove(keysOf(job), new Path(files, keysOf(job)));
    }

    /**
     * Removes the records with a prefix, and then their directory's files. It lists the files first: after the removal
     * this process may pause and be deposed, and what the next leader writes in the directory must stay.
     */
    private void remove(String prefix, Path directory) throws Exception {
        FileSystem storage = directory.getFileSystem();
        List<Path> plain = new ArrayList<>();
        List<Path> directories = new ArrayList<>();
        if (storage.exists(directory)) {
            list(storage, directory, plain, directories);
        }
        grant().removeAll(prefix);
        for (Path file : plain) {
            storage.delete(file, false);
        }
        for (Path emptied : directories) {
            try {
                storage.delete(emptied, false);
            } catch (IOException e) {
                logger.debug("{} stays, and may hold the next leader's files: {}", emptied, e.toString());
            }
        }
    }

    /** Adds all that is under a directory, with each directory after those in it. */
    private static void list(FileSystem storage, Path directory, List<Path> plain, List<Path> directories)
            throws IOException {
        for (FileStatus entry : Objects.requireNonNullElse(storage.listStatus(directory), new FileStatus[0])) {
            if (entry.isDir()) {
                list(storage, entry.getPath(), plain, directories);
            } else {
                plain.add(entry.getPath());
            }
        }
        directories.add(directory);
    }

    @Override
    protected final String getLeaderPathForResourceManager() {
        return "resource-manager";
    }

    @Override
    protected final String getLeaderPathForDispatcher() {
        return "dispatcher";
    }

    @Override
    protected final String getLeaderPathForJobManager(JobID job) {
        return "job/" + job;
    }

    @Override
    protected final String getLeaderPathForRestServer() {
        return REST;
    }
}
