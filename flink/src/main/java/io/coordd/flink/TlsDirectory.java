package io.coordd.flink;

import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.Principal;
import java.security.PrivateKey;
import java.security.cert.CertificateException;
import java.security.cert.CertificateFactory;
import java.security.cert.X509Certificate;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import javax.naming.NamingException;
import javax.naming.directory.Attribute;
import javax.naming.ldap.LdapName;
import javax.naming.ldap.Rdn;
import javax.net.ssl.KeyManager;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLEngine;
import javax.net.ssl.TrustManager;
import javax.net.ssl.TrustManagerFactory;
import javax.net.ssl.X509ExtendedKeyManager;
import javax.net.ssl.X509ExtendedTrustManager;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Mutual TLS from a directory with ca.crt, tls.crt and tls.key, by the rules of docs/security.md. The files are read
 * again for each new connection, and the old ones stay in use while the new ones do not work.
 */
final class TlsDirectory {
    /** The directory's files are missing or do not work together. */
    static final class Unusable extends Exception {
        private static final long serialVersionUID = 1L;

        Unusable(String message) {
            super(message);
        }
    }

    private static final Logger LOG = LoggerFactory.getLogger(TlsDirectory.class);

    final SSLContext context;

    private final Path dir;
    private volatile Credentials inUse;
    private String reported;

    TlsDirectory(String dir) throws Unusable {
        this.dir = Path.of(dir);
        inUse = load();
        try {
            context = SSLContext.getInstance("TLSv1.3");
            context.init(new KeyManager[] {new OwnCertificate()}, new TrustManager[] {new NodeCheck()}, null);
        } catch (GeneralSecurityException e) {
            throw new Unusable("this Java has no TLS 1.3: " + e.getMessage());
        }
    }

    private synchronized Credentials reload() {
        try {
            inUse = load();
            reported = null;
        } catch (Unusable e) {
            if (!Objects.equals(e.getMessage(), reported)) {
                reported = e.getMessage();
                LOG.warn("Cannot use the new certificates, so the old stay in use: {}", reported);
            }
        }
        return inUse;
    }

    private Credentials load() throws Unusable {
        try {
            return new Credentials(dir);
        } catch (NoSuchFileException e) {
            throw new Unusable(e.getFile() + " does not exist");
        } catch (IOException e) {
            throw new Unusable("read " + dir + ": " + e);
        } catch (GeneralSecurityException e) {
            throw new Unusable("in " + dir + ", " + e.getMessage());
        }
    }

    /** The files' content, found to work together. */
    private static final class Credentials {
        final X509Certificate[] chain;
        final PrivateKey key;
        final X509ExtendedTrustManager authorities;

        Credentials(Path dir) throws IOException, GeneralSecurityException {
            KeyStore roots = KeyStore.getInstance("PKCS12");
            roots.load(null, null);
            for (X509Certificate root : certificates(dir.resolve("ca.crt"))) {
                roots.setCertificateEntry("root" + roots.size(), root);
            }
            TrustManagerFactory factory = TrustManagerFactory.getInstance("PKIX");
            factory.init(roots);
            authorities = (X509ExtendedTrustManager) factory.getTrustManagers()[0];
            chain = certificates(dir.resolve("tls.crt"));
            key = PemKey.parse(
                    Files.readString(dir.resolve("tls.key"), StandardCharsets.ISO_8859_1), chain[0].getPublicKey());
            try {
                authorities.checkClientTrusted(chain, key.getAlgorithm());
            } catch (CertificateException e) {
                throw new CertificateException("tls.crt has expired, or is not from an authority in ca.crt", e);
            }
        }

        private static X509Certificate[] certificates(Path file) throws IOException, CertificateException {
            String none = file.getFileName() + " holds no PEM certificate";
            X509Certificate[] found;
            try {
                found = CertificateFactory.getInstance("X.509")
                        .generateCertificates(new ByteArrayInputStream(Files.readAllBytes(file)))
                        .toArray(new X509Certificate[0]);
            } catch (CertificateException e) {
                throw new CertificateException(none, e);
            }
            if (found.length == 0) {
                throw new CertificateException(none);
            }
            return found;
        }
    }

    /** Accepts a node's certificate: at the hosts that it lists, or anywhere if it lists none. */
    private final class NodeCheck extends X509ExtendedTrustManager {
        @Override
        public void checkServerTrusted(X509Certificate[] chain, String authType, SSLEngine engine)
                throws CertificateException {
            X509ExtendedTrustManager authorities = reload().authorities;
            try {
                authorities.checkServerTrusted(chain, authType);
            } catch (CertificateException e) {
                throw new CertificateException("its certificate has expired, or is not from an authority in ca.crt");
            }
            if (!roles(chain[0]).equals(List.of("coordd-node"))) {
                throw new CertificateException("its certificate is not a node's");
            }
            if (chain[0].getSubjectAlternativeNames() != null) {
                // Given the engine, the JDK also checks the host.
                authorities.checkServerTrusted(chain, authType, engine);
            }
        }

        private List<String> roles(X509Certificate certificate) throws CertificateException {
            List<String> roles = new ArrayList<>();
            try {
                for (Rdn part : new LdapName(certificate.getSubjectX500Principal().getName()).getRdns()) {
                    Attribute units = part.toAttributes().get("OU");
                    for (int i = 0; units != null && i < units.size(); i++) {
                        roles.add(String.valueOf(units.get(i)));
                    }
                }
            } catch (NamingException e) {
                throw new CertificateException("its certificate's subject cannot be read", e);
            }
            roles.retainAll(List.of("coordd-node", "coordd-admin", "coordd-worker"));
            return roles;
        }

        // The JDK's HTTP client is a client, and uses an engine, so it calls none of the rest.

        @Override
        public void checkServerTrusted(X509Certificate[] chain, String authType, Socket socket) {
            throw new UnsupportedOperationException();
        }

        @Override
        public void checkServerTrusted(X509Certificate[] chain, String authType) {
            throw new UnsupportedOperationException();
        }

        @Override
        public void checkClientTrusted(X509Certificate[] chain, String authType, SSLEngine engine) {
            throw new UnsupportedOperationException();
        }

        @Override
        public void checkClientTrusted(X509Certificate[] chain, String authType, Socket socket) {
            throw new UnsupportedOperationException();
        }

        @Override
        public void checkClientTrusted(X509Certificate[] chain, String authType) {
            throw new UnsupportedOperationException();
        }

        @Override
        public X509Certificate[] getAcceptedIssuers() {
            return inUse.authorities.getAcceptedIssuers();
        }
    }

    /** Presents tls.crt. A handshake checks the node first, so the files have just been read again. */
    private final class OwnCertificate extends X509ExtendedKeyManager {
        @Override
        public String chooseEngineClientAlias(String[] keyTypes, Principal[] issuers, SSLEngine engine) {
            return List.of(keyTypes).contains(inUse.key.getAlgorithm()) ? "tls" : null;
        }

        @Override
        public X509Certificate[] getCertificateChain(String alias) {
            return inUse.chain.clone();
        }

        @Override
        public PrivateKey getPrivateKey(String alias) {
            return inUse.key;
        }

        @Override
        public String chooseClientAlias(String[] keyTypes, Principal[] issuers, Socket socket) {
            return chooseEngineClientAlias(keyTypes, issuers, null);
        }

        @Override
        public String[] getClientAliases(String keyType, Principal[] issuers) {
            return new String[] {"tls"};
        }

        @Override
        public String chooseServerAlias(String keyType, Principal[] issuers, Socket socket) {
            return null;
        }

        @Override
        public String[] getServerAliases(String keyType, Principal[] issuers) {
            return null;
        }
    }
}
