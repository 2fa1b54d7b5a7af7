package io.coordd.flink;

import java.io.IOException;
import java.net.ConnectException;
import java.net.http.HttpResponse;
import java.net.http.HttpTimeoutException;
import java.nio.channels.UnresolvedAddressException;
import java.nio.charset.StandardCharsets;
import java.security.cert.CertificateException;
import java.util.Set;
import java.util.concurrent.TimeoutException;
import javax.net.ssl.SSLException;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.util.ExceptionUtils;

/** A call to coordd failed. The message is one line that says what to do about it. */
final class CallException extends IOException {
    private static final long serialVersionUID = 1L;

    /** Connect's codes for an answer that every node would give again. */
    private static final Set<String> FINAL =
            Set.of("invalid_argument", "failed_precondition", "not_found", "permission_denied", "unauthenticated");

    /** Whether coordd refused the call. If not, the call may have had its effect, and is worth repeating. */
    final boolean refused;
    /** Whether the node did not answer in time. */
    final boolean silent;

    CallException(String message, boolean refused) {
        this(message, refused, false);
    }

    private CallException(String message, boolean refused, boolean silent) {
        super(message.strip().replaceAll("\\s+", " "));
        this.refused = refused;
        this.silent = silent;
    }

    static CallException notCoordd() {
        return new CallException("it does not answer as coordd does: check " + Settings.ADDR.key(), false);
    }

    private static CallException wantsTls() {
        return new CallException("it wants TLS: set " + Settings.TLS_DIR.key(), false);
    }

    /** Explains an error in Connect's form. */
    static CallException fromNode(JsonNode error) {
        String code = error.path("code").asText();
        return new CallException(error.path("message").asText(code), FINAL.contains(code));
    }

    /** Explains an HTTP status other than 200. */
    static CallException fromStatus(int status, byte[] body) {
        String text = new String(body, StandardCharsets.UTF_8);
        JsonNode error = Json.parseOrMissing(body);
        if (error.path("code").isTextual()) {
            return fromNode(error);
        }
        if (status == 400 && text.contains("HTTPS")) {
            return wantsTls();
        }
        if (status == 404) {
            return new CallException("it has no election service: if it is coordd, upgrade every node and run"
                    + " `coordd cluster upgrade`", false);
        }
        return new CallException("it answers HTTP " + status + ": " + text.substring(0, Math.min(200, text.length())),
                false);
    }

    /**
     * Explains a call whose answer did not arrive whole; head is null if not even that did. A node with TLS refuses
     * plaintext with a bare 400, and closes without reading the request, so a reset can cut the refusal's text off.
     */
    static CallException fromBrokenAnswer(HttpResponse.ResponseInfo head, Throwable cause) {
        boolean bare400 = head != null && head.statusCode() == 400 && head.headers().map().isEmpty();
        return bare400 ? wantsTls() : fromNetwork(cause);
    }

    /** Explains a call that got no answer. */
    static CallException fromNetwork(Throwable cause) {
        String reason;
        if (is(cause, UnresolvedAddressException.class)) {
            reason = "its host name is unknown: check " + Settings.ADDR.key();
        } else if (is(cause, HttpTimeoutException.class) || is(cause, TimeoutException.class)) {
            return new CallException("it does not answer", false, true);
        } else if (is(cause, ConnectException.class)) {
            reason = "nothing listens there: check " + Settings.ADDR.key() + ", and that the nodes run";
        } else if (is(cause, CertificateException.class)) {
            reason = ExceptionUtils.findThrowable(cause, CertificateException.class).orElseThrow().getMessage();
        } else if (is(cause, SSLException.class)) {
            reason = "TLS failed (" + ExceptionUtils.findThrowable(cause, SSLException.class).orElseThrow().getMessage()
                    + "): check " + Settings.TLS_DIR.key() + ", which plaintext nodes need unset";
        } else {
            reason = "the connection broke (" + ExceptionUtils.stripCompletionException(
                    ExceptionUtils.stripExecutionException(cause)).getMessage() + ")";
        }
        return new CallException(reason, false);
    }

    private static boolean is(Throwable cause, Class<? extends Throwable> kind) {
        return ExceptionUtils.findThrowable(cause, kind).isPresent();
    }
}
