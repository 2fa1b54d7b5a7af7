package io.coordd.flink;

import java.io.ByteArrayOutputStream;
import java.nio.ByteBuffer;
import java.security.GeneralSecurityException;
import java.security.KeyException;
import java.security.KeyFactory;
import java.security.PrivateKey;
import java.security.PublicKey;
import java.security.Signature;
import java.security.spec.PKCS8EncodedKeySpec;
import java.util.Arrays;
import java.util.Base64;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Reads tls.key. The JDK reads only PKCS #8, so the forms that cert-manager writes by default are wrapped in it. */
final class PemKey {
    private static final Pattern PEM =
            Pattern.compile("-----BEGIN (RSA |EC )?PRIVATE KEY-----([A-Za-z0-9+/=\\s]+)-----END");
    private static final Map<String, String> SIGNATURES = Map.of("RSA", "SHA256withRSA", "EC", "SHA256withECDSA");
    private static final int SEQUENCE = 0x30;
    private static final int OCTET_STRING = 0x04;
    private static final byte[] VERSION_ZERO = {0x02, 0x01, 0x00};

    private PemKey() {}

    /** Returns the key in pem, which must be the private half of certified. */
    static PrivateKey parse(String pem, PublicKey certified) throws KeyException {
        Matcher block = PEM.matcher(pem);
        if (!block.find()) {
            throw new KeyException("tls.key holds no PEM private key without a password");
        }
        try {
            byte[] der = Base64.getMimeDecoder().decode(block.group(2));
            if (block.group(1) != null) {
                der = element(SEQUENCE, VERSION_ZERO, algorithm(certified), element(OCTET_STRING, der));
            }
            PrivateKey key =
                    KeyFactory.getInstance(certified.getAlgorithm()).generatePrivate(new PKCS8EncodedKeySpec(der));
            Signature signature = Signature.getInstance(SIGNATURES.getOrDefault(key.getAlgorithm(), "EdDSA"));
            signature.initSign(key);
            byte[] signed = signature.sign();
            signature.initVerify(certified);
            if (!signature.verify(signed)) {
                throw new KeyException("its signature does not verify");
            }
            return key;
        } catch (GeneralSecurityException | RuntimeException e) { // The JDK's decoders throw both on damaged input.
            throw new KeyException("tls.key is not the key of tls.crt", e);
        }
    }

    /** Returns the DER element that names the key's algorithm: the first in its encoding, and always a short one. */
    private static byte[] algorithm(PublicKey key) {
        byte[] der = key.getEncoded();
        int start = 2 + (der[1] < 0 ? der[1] & 0x7f : 0);
        return Arrays.copyOfRange(der, start, start + 2 + der[start + 1]);
    }

    private static byte[] element(int tag, byte[]... parts) {
        ByteArrayOutputStream content = new ByteArrayOutputStream();
        Arrays.stream(parts).forEach(content::writeBytes);
        ByteBuffer der = ByteBuffer.allocate(4 + content.size()).put((byte) tag);
        if (content.size() > 0xff) {
            der.put((byte) 0x82).putShort((short) content.size());
        } else if (content.size() > 0x7f) {
            der.put((byte) 0x81).put((byte) content.size());
        } else {
            der.put((byte) content.size());
        }
        der.put(content.toByteArray());
        return Arrays.copyOf(der.array(), der.position());
    }
}
