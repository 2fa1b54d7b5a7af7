package io.coordd.flink;

import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.apache.flink.runtime.leaderelection.LeaderInformation;
import org.apache.flink.runtime.leaderretrieval.DefaultLeaderRetrievalService;
import org.apache.flink.runtime.leaderretrieval.LeaderRetrievalDriver;
import org.apache.flink.runtime.leaderretrieval.LeaderRetrievalEventHandler;
import org.apache.flink.runtime.leaderretrieval.LeaderRetrievalService;
import org.apache.flink.runtime.rpc.FatalErrorHandler;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.util.concurrent.ExecutorThreadFactory;

/**
 * Follows the addresses that the leading JobManager publishes, on one stream for the whole process. While coordd is
 * out of reach the last addresses stand, so that its trouble alone stops no task.
 */
final class Addresses {
    private final Subscription watch;
    /** Calls Flink, which takes its own locks, away from the stream's thread and from the caller's. */
    private final ExecutorService inOrder =
            Executors.newSingleThreadExecutor(new ExecutorThreadFactory("coordd-addresses"));
    private final Set<Retriever> retrievers = ConcurrentHashMap.newKeySet();
    private volatile Map<String, LeaderInformation> published = Map.of();

    Addresses(Nodes nodes) {
        watch = new Subscription(nodes, "WatchAddresses", nodes.request(), this::onEvent);
        watch.start();
    }

    LeaderRetrievalService retriever(String component) {
        return new DefaultLeaderRetrievalService((flink, onError) -> {
            Retriever retriever = new Retriever(component, flink, onError);
            retrievers.add(retriever);
            inOrder.execute(retriever::tell);
            return retriever;
        });
    }

    private void onEvent(JsonNode event) {
        Map<String, LeaderInformation> now = new HashMap<>();
        for (JsonNode entry : event.path("addresses")) {
            UUID session = UUID.fromString(entry.path("session").asText());
            now.put(entry.path("component").asText(), LeaderInformation.known(session, entry.path("address").asText()));
        }
        if (!now.equals(published)) {
            published = now;
            inOrder.execute(() -> retrievers.forEach(Retriever::tell));
        }
    }

    void close() {
        watch.close();
        inOrder.shutdownNow();
    }

    /** Tells one part of Flink where one component is. */
    private final class Retriever implements LeaderRetrievalDriver {
        private final String component;
        private final LeaderRetrievalEventHandler flink;
        private final FatalErrorHandler onError;

        Retriever(String component, LeaderRetrievalEventHandler flink, FatalErrorHandler onError) {
            this.component = component;
            this.flink = flink;
            this.onError = onError;
        }

        /** Flink ignores an address that it has already. */
        void tell() {
            try {
                flink.notifyLeaderAddress(published.getOrDefault(component, LeaderInformation.empty()));
            } catch (RuntimeException e) {
                onError.onFatalError(e);
            }
        }

        @Override
        public void close() {
            retrievers.remove(this);
        }

        @Override
        public String toString() {
            return "coordd's address of " + component;
        }
    }
}
