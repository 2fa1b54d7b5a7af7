package io.coordd.flink;

import java.net.URI;
import java.net.URISyntaxException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.configuration.ConfigOptions;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.HighAvailabilityOptions;
import org.apache.flink.configuration.IllegalConfigurationException;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The options in Flink's configuration, checked. */
final class Settings {
    static final ConfigOption<String> ADDR =
            ConfigOptions.key("high-availability.coordd.addr").stringType().noDefaultValue();
    static final ConfigOption<String> TLS_DIR =
            ConfigOptions.key("high-availability.coordd.tls-dir").stringType().noDefaultValue();
    static final ConfigOption<Duration> TIMEOUT =
            ConfigOptions.key("high-availability.coordd.timeout").durationType().defaultValue(Duration.ofSeconds(15));

    private static final Logger LOG = LoggerFactory.getLogger(Settings.class);

    /** The nodes, each as HOST:PORT. */
    final List<String> addresses = new ArrayList<>();
    /** Flink's cluster id without its outer slashes, which only ZooKeeper needs. */
    final String election;
    /** How long the leading JobManager may be silent. */
    final Duration timeout;
    /** Null means plaintext. */
    final TlsDirectory tls;

    Settings(Configuration config) {
        for (String address : config.getOptional(ADDR).orElse("").split(",", -1)) {
            if (!isAddress(address.strip())) {
                throw refuse(ADDR, "must list coordd's nodes as HOST:PORT,HOST:PORT,HOST:PORT, and \"" + address
                        + "\" is no HOST:PORT");
            }
            addresses.add(address.strip());
        }
        election = config.get(HighAvailabilityOptions.HA_CLUSTER_ID).replaceAll("^/+|/+$", "");
        if (election.isEmpty() || election.getBytes(StandardCharsets.UTF_8).length > 256) {
            throw refuse(HighAvailabilityOptions.HA_CLUSTER_ID, "must have 1 to 256 bytes between its outer slashes");
        }
        timeout = config.get(TIMEOUT);
        if (timeout.compareTo(Duration.ofSeconds(2)) < 0 || timeout.compareTo(Duration.ofHours(1)) > 0) {
            throw refuse(TIMEOUT, "must be from 2 s to 1 h, and is " + timeout.toMillis() + " ms");
        }
        try {
            tls = config.contains(TLS_DIR) ? new TlsDirectory(config.get(TLS_DIR)) : null;
        } catch (TlsDirectory.Unusable e) {
            throw refuse(TLS_DIR, "cannot be used: " + e.getMessage()
                    + "; `coordd tls issue --role worker --out DIR` writes such a directory");
        }
    }

    static boolean isAddress(String text) {
        try {
            URI uri = new URI("http://" + text);
            return uri.getPort() > 0 && uri.getPort() < 65536 && text.equals(uri.getHost() + ":" + uri.getPort());
        } catch (URISyntaxException e) {
            return false;
        }
    }

    /** Also logs the problem, since Flink prints the exception at the bottom of a long trace. */
    private static IllegalConfigurationException refuse(ConfigOption<?> option, String problem) {
        LOG.error("{} {}", option.key(), problem);
        return new IllegalConfigurationException(option.key() + " " + problem);
    }
}
