package io.coordd.flink;

import java.io.IOException;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Function;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.core.fs.FSDataOutputStream;
import org.apache.flink.core.fs.FileSystem;
import org.apache.flink.core.fs.Path;
import org.apache.flink.runtime.persistence.IntegerResourceVersion;
import org.apache.flink.runtime.persistence.StateHandleStore;
import org.apache.flink.runtime.state.RetrievableStateHandle;
import org.apache.flink.runtime.state.RetrievableStreamStateHandle;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.flink.util.InstantiationUtil;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Named objects, each a file in Flink's storage and a record in coordd whose value is {"file": PATH, "bytes": SIZE}.
 *
 * <p>A file is written before its record, and deleted only when coordd has said that no record points to it. A crash
 * can thus leave a file over, but never a record without its file. Under one grant there is one writer, so the store
 * needs neither locks nor versions.
 */
final class HandleStore<T extends Serializable> implements StateHandleStore<T, IntegerResourceVersion> {
    private static final Logger LOG = LoggerFactory.getLogger(HandleStore.class);

    private final Nodes nodes;
    private final Grant grant;
    private final String prefix;
    private final Path directory;
    private final Function<T, ObjectNode> describe;
    /** What this store has read or added, which saves reading for each checkpoint. Flink reads before it adds. */
    private final Map<String, RetrievableStateHandle<T>> known = new ConcurrentHashMap<>();

    /** describe returns the fields of an object's record that people see in `coordd flink show`. */
    HandleStore(Nodes nodes, Grant grant, String prefix, Path directory, Function<T, ObjectNode> describe) {
        this.nodes = nodes;
        this.grant = grant;
        this.prefix = prefix;
        this.directory = directory;
        this.describe = describe;
    }

    @Override
    public RetrievableStateHandle<T> addAndLock(String name, T state) throws Exception {
        if (known.containsKey(name)) {
            throw new AlreadyExistException(prefix + name + " exists in " + this);
        }
        return store(name, state);
    }

    @Override
    public void replace(String name, IntegerResourceVersion version, T state) throws Exception {
        RetrievableStateHandle<T> old = getAndLock(name);
        store(name, state);
        discard(old);
    }

    /** If the write's outcome is unknown, the file stays. */
    private RetrievableStateHandle<T> store(String name, T state) throws Exception {
        Path file = new Path(directory, name + "-" + UUID.randomUUID());
        long size;
        try (FSDataOutputStream out = file.getFileSystem().create(file, FileSystem.WriteMode.NO_OVERWRITE)) {
            InstantiationUtil.serializeObject(out, state);
            size = out.getPos();
        } catch (IOException e) {
            discard(new RetrievableStreamStateHandle<>(file, 0));
            throw e;
        }
        RetrievableStateHandle<T> handle = new RetrievableStreamStateHandle<>(file, size);
        byte[] value = Json.bytes(Json.object().put("file", file.toString()).put("bytes", size));
        try {
            grant.put(describe.apply(state).put("key", prefix + name).put("value", value));
        } catch (Grant.Refused e) {
            discard(handle);
            throw e;
        }
        known.put(name, handle);
        return handle;
    }

    @Override
    public IntegerResourceVersion exists(String name) throws Exception {
        return find(name) == null ? IntegerResourceVersion.notExisting() : IntegerResourceVersion.valueOf(0);
    }

    @Override
    public RetrievableStateHandle<T> getAndLock(String name) throws Exception {
        RetrievableStateHandle<T> handle = find(name);
        if (handle == null) {
            throw new NotExistException(prefix + name + " does not exist in " + this);
        }
        return handle;
    }

    /** Reads a record, and returns null if there is none. */
    private RetrievableStateHandle<T> find(String name) throws IOException, InterruptedException {
        for (JsonNode record : nodes.read(prefix + name)) {
            if (name(record).equals(name)) {
                return remember(record);
            }
        }
        known.remove(name);
        return null;
    }

    /** Fails if any record is unreadable. To skip it would restore an older checkpoint, and repeat its output. */
    @Override
    public List<Tuple2<RetrievableStateHandle<T>, String>> getAllAndLock() throws Exception {
        List<Tuple2<RetrievableStateHandle<T>, String>> all = new ArrayList<>();
        for (JsonNode record : nodes.read(prefix)) {
            all.add(Tuple2.of(remember(record), name(record)));
        }
        return all;
    }

    @Override
    public Collection<String> getAllHandles() throws Exception {
        List<String> names = new ArrayList<>();
        nodes.read(prefix).forEach(record -> names.add(name(record)));
        return names;
    }

    @Override
    public boolean releaseAndTryRemove(String name) throws Exception {
        RetrievableStateHandle<T> handle = known.containsKey(name) ? known.get(name) : find(name);
        // Even with no record, ask: on success Flink deletes the checkpoint's state, which only the leader may do.
        grant.remove(prefix + name);
        known.remove(name);
        if (handle != null) {
            discard(handle);
        }
        return true;
    }

    @Override
    public void clearEntries() throws Exception {
        grant.removeAll(prefix);
        known.clear();
    }

    @Override
    public void release(String name) {
        known.remove(name);
    }

    @Override
    public void releaseAll() {
        known.clear();
    }

    private String name(JsonNode record) {
        return record.path("key").asText().substring(prefix.length());
    }

    private RetrievableStateHandle<T> remember(JsonNode record) throws IOException {
        JsonNode value = Json.value(record);
        if (!value.path("file").isTextual()) {
            throw new IOException("The record " + record.path("key").asText() + " in " + this + " is unreadable");
        }
        RetrievableStateHandle<T> handle =
                new RetrievableStreamStateHandle<>(new Path(value.get("file").asText()), value.path("bytes").asLong());
        known.put(name(record), handle);
        return handle;
    }

    private void discard(RetrievableStateHandle<T> handle) {
        try {
            handle.discardState();
        } catch (Exception e) {
            LOG.warn("Cannot delete a file in {} that nothing needs: {}", directory, e.toString());
        }
    }

    @Override
    public String toString() {
        return "coordd's election " + nodes.settings.election;
    }
}
