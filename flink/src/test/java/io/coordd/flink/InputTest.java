package io.coordd.flink;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.security.KeyException;
import java.security.KeyPair;
import java.security.KeyPairGenerator;
import java.security.interfaces.ECPrivateKey;
import java.time.Duration;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Random;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.IllegalConfigurationException;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Options, certificates and streams, good and bad. The Go tests make the TLS nodes and directories. */
final class InputTest {
    private static final Path TLS = Path.of(System.getProperty("coordd.tls", "run these tests by make test-flink"));

    private static Settings settings(String option, String value) {
        Configuration config = new Configuration().set(Settings.ADDR, "localhost:1");
        config.setString("high-availability." + option, value);
        return new Settings(config);
    }

    private static Nodes nodes(String addr, Path tls) {
        Configuration config = new Configuration().set(Settings.ADDR, addr);
        return new Nodes(new Settings(tls == null ? config : config.set(Settings.TLS_DIR, tls.toString())));
    }

    private static void read(Nodes nodes) throws Exception {
        assertThat(nodes.call("Read", nodes.request())).isEmpty();
    }

    /** Returns the address of a node whose certificate is in the directory of that name. */
    private static String node(String name) throws Exception {
        return Files.readString(TLS.resolve(name).resolve("addr"));
    }

    @Test
    void optionsAreChecked() {
        assertThat(settings("coordd.addr", "a:1, [::1]:7400").addresses).containsExactly("a:1", "[::1]:7400");
        assertThat(settings("cluster-id", "/a/b/").election).isEqualTo("a/b");
        Map.of("coordd.addr", List.of("", "host", "a:1,", "http://a:1", "a:1/x", "u@a:1", "a:70000", "a:0"),
                "coordd.timeout", List.of("1 s", "2 h"),
                "coordd.tls-dir", List.of(TLS.resolve("missing").toString()),
                "cluster-id", List.of("/", "x".repeat(257)))
                .forEach((option, values) -> values.forEach(value -> assertThatThrownBy(() -> settings(option, value))
                        .as(value).isInstanceOf(IllegalConfigurationException.class).hasMessageContaining(option)));
    }

    @Test
    void keysOfEachFormAreRead() throws Exception {
        for (String name : List.of("worker", "worker-sec1", "worker-pkcs1")) {
            read(nodes(node("node"), TLS.resolve(name)));
        }
    }

    @Test
    void eachMistakeWithTlsIsNamed() throws Exception {
        String plaintext = System.getProperty("coordd.addr");
        // Some of these refusals end in a reset, and each must be named.
        Nodes withoutTls = nodes(node("node"), null);
        for (int i = 0; i < 20; i++) {
            assertThatThrownBy(() -> read(withoutTls)).hasMessageContaining("wants TLS");
        }
        assertThatThrownBy(() -> read(nodes(plaintext, TLS.resolve("worker")))).hasMessageContaining("plaintext");
        assertThatThrownBy(() -> read(nodes(node("node"), TLS.resolve("stranger")))).hasMessageContaining("ca.crt");
        assertThatThrownBy(() -> read(nodes(node("worker"), TLS.resolve("worker"))))
                .hasMessageContaining("not a node's");
        assertThatThrownBy(() -> read(nodes(node("elsewhere"), TLS.resolve("worker"))))
                .hasMessageContaining("127.0.0.1");
    }

    @Test
    void renewedCertificatesAreUsedAndHalfReplacedOnesAreNot(@TempDir Path dir) throws Exception {
        copy("stranger", dir, "ca.crt", "tls.crt", "tls.key");
        Nodes nodes = nodes(node("node"), dir);
        copy("worker", dir, "ca.crt", "tls.crt");
        assertThatThrownBy(() -> nodes(node("node"), dir)).hasMessageContaining("not the key of tls.crt");
        assertThatThrownBy(() -> read(nodes)).hasMessageContaining("ca.crt");
        copy("worker", dir, "tls.key");
        read(nodes);
    }

    private static void copy(String from, Path to, String... names) throws Exception {
        for (String name : names) {
            Files.copy(TLS.resolve(from).resolve(name), to.resolve(name), StandardCopyOption.REPLACE_EXISTING);
        }
    }

    @Test
    void aDamagedKeyIsRefusedOrStillTheKey() throws Exception {
        KeyPair pair = KeyPairGenerator.getInstance("EC").generateKeyPair();
        Random random = new Random(1);
        for (int i = 0; i < 200; i++) {
            byte[] der = pair.getPrivate().getEncoded();
            der[random.nextInt(der.length)] ^= (byte) (1 + random.nextInt(255));
            String pem = "-----BEGIN " + (i % 2 == 0 ? "" : "EC ") + "PRIVATE KEY-----\n"
                    + Base64.getEncoder().encodeToString(der) + "\n-----END";
            try {
                assertThat(((ECPrivateKey) PemKey.parse(pem, pair.getPublic())).getS())
                        .isEqualTo(((ECPrivateKey) pair.getPrivate()).getS());
            } catch (KeyException e) {
                assertThat(e).hasMessageContaining("tls.key");
            }
        }
    }

    @Test
    void aStreamCutAnywhereGivesItsWholeEventsAndThenAnError() throws Exception {
        byte[] frame = EventStream.frame("{\"token\":\"7\"}".getBytes(UTF_8));
        byte[] two = ByteBuffer.allocate(2 * frame.length).put(frame).put(frame).array();
        for (int length = 0; length <= two.length; length++) {
            EventStream stream = new EventStream();
            for (int i = 0; i < length; i += 3) {
                stream.onNext(List.of(ByteBuffer.wrap(two, i, Math.min(3, length - i))));
            }
            stream.onComplete();
            for (int i = 0; i < length / frame.length; i++) {
                assertThat(stream.next(Duration.ZERO).path("token").asLong()).isEqualTo(7);
            }
            assertThatThrownBy(() -> stream.next(Duration.ZERO)).hasMessage("it ended the stream");
        }
    }

    @Test
    void noiseIsNeverAnEvent() {
        Random random = new Random(1);
        for (int i = 0; i < 2000; i++) {
            byte[] noise = new byte[random.nextInt(40)];
            random.nextBytes(noise);
            EventStream stream = new EventStream();
            stream.onNext(List.of(ByteBuffer.wrap(i % 2 == 0 ? noise : EventStream.frame(noise))));
            stream.onComplete();
            assertThatThrownBy(() -> stream.next(Duration.ZERO)).isInstanceOf(CallException.class);
        }
    }
}
