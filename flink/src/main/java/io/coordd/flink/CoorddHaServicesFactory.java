package io.coordd.flink;

import java.util.concurrent.Executor;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.highavailability.ClientHighAvailabilityServices;
import org.apache.flink.runtime.highavailability.HighAvailabilityServices;
import org.apache.flink.runtime.highavailability.HighAvailabilityServicesFactory;
import org.apache.flink.runtime.leaderretrieval.LeaderRetrievalService;
import org.apache.flink.runtime.util.EnvironmentInformation;

/** The class to name in Flink's {@code high-availability.type}. */
public final class CoorddHaServicesFactory implements HighAvailabilityServicesFactory {
    /** Flink calls this. */
    public CoorddHaServicesFactory() {}

    /** Does not wait for coordd: a JobManager or TaskManager that starts first keeps trying. */
    @Override
    public HighAvailabilityServices createHAServices(Configuration config, Executor executor) throws Exception {
        Nodes nodes = new Nodes(new Settings(config));
        // Each of the two classes links only against its own version of Flink, so the other must not be loaded.
        String name = EnvironmentInformation.getVersion().startsWith("1.") ? "Flink1HaServices" : "Flink2HaServices";
        return Class.forName("io.coordd.flink." + name)
                .asSubclass(HighAvailabilityServices.class)
                .getDeclaredConstructor(Configuration.class, Executor.class, Nodes.class)
                .newInstance(config, executor, nodes);
    }

    /** Fails if coordd cannot be used, so that the person at the command line sees why. */
    @Override
    public ClientHighAvailabilityServices createClientHAServices(Configuration config) throws Exception {
        Nodes nodes = new Nodes(new Settings(config));
        nodes.read(HaServices.PLANS);
        Addresses addresses = new Addresses(nodes);
        return new ClientHighAvailabilityServices() {
            @Override
            public LeaderRetrievalService getClusterRestEndpointLeaderRetriever() {
                return addresses.retriever(HaServices.REST);
            }

            @Override
            public void close() {
                addresses.close();
            }
        };
    }
}
