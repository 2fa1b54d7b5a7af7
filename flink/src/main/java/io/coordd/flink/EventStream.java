package io.coordd.flink;

import java.io.ByteArrayOutputStream;
import java.net.http.HttpResponse;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Flow;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/**
 * The answer to one streaming call. Connect frames each message with a byte of flags and four bytes of length, and
 * flags the last, which holds the error if there is one. The HTTP client fills the stream, and one thread reads it.
 */
final class EventStream implements Flow.Subscriber<List<ByteBuffer>> {
    private static final int HEADER = 5;
    private static final int LAST = 2;
    private static final int LARGEST_MESSAGE = 16 << 20;
    private static final int LARGEST_ERROR = 4096;

    /** The parts of the body, and then an empty buffer. The next parts are asked for when these have been read. */
    private final BlockingQueue<ByteBuffer> parts = new LinkedBlockingQueue<>();
    private final CompletableFuture<Flow.Subscription> body = new CompletableFuture<>();
    private CompletableFuture<?> call;
    private volatile int status = 200;
    private volatile Throwable failure;
    private ByteBuffer part = ByteBuffer.allocate(0);

    static byte[] frame(byte[] message) {
        return ByteBuffer.allocate(HEADER + message.length).put((byte) 0).putInt(message.length).put(message).array();
    }

    /** Returns the next event. It throws if the stream has ended or is silent, and must not be called after that. */
    JsonNode next(Duration patience) throws CallException, InterruptedException {
        ByteBuffer header = ByteBuffer.wrap(read(HEADER, patience));
        if (status != 200) {
            ByteArrayOutputStream text = new ByteArrayOutputStream();
            text.writeBytes(header.array());
            text.writeBytes(header.capacity() < HEADER ? new byte[0] : read(LARGEST_ERROR, patience));
            throw CallException.fromStatus(status, text.toByteArray());
        }
        if (header.capacity() < HEADER) {
            throw ended();
        }
        int flags = header.get();
        int length = header.getInt();
        if (flags != 0 && flags != LAST || length < 0 || length > LARGEST_MESSAGE) {
            throw CallException.notCoordd();
        }
        byte[] text = read(length, patience);
        if (text.length < length) {
            throw ended();
        }
        JsonNode message = Json.message(text);
        if (flags == LAST) {
            throw message.has("error") ? CallException.fromNode(message.get("error")) : ended();
        }
        return message;
    }

    /** Returns fewer bytes only at the end. */
    private byte[] read(int count, Duration patience) throws CallException, InterruptedException {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        while (bytes.size() < count) {
            if (!part.hasRemaining()) {
                if (parts.isEmpty()) {
                    body.thenAccept(subscription -> subscription.request(1));
                }
                ByteBuffer next = parts.poll(patience.toNanos(), TimeUnit.NANOSECONDS);
                if (next == null) {
                    throw CallException.fromNetwork(new TimeoutException());
                }
                if (!next.hasRemaining()) {
                    break;
                }
                part = next;
            }
            byte[] some = new byte[Math.min(part.remaining(), count - bytes.size())];
            part.get(some);
            bytes.writeBytes(some);
        }
        return bytes.toByteArray();
    }

    private CallException ended() {
        return failure == null ? new CallException("it ended the stream", false) : CallException.fromNetwork(failure);
    }

    /** Hangs up. */
    void close() {
        body.thenAccept(Flow.Subscription::cancel);
        call.cancel(true);
    }

    /** Ends the stream if its call fails before there is a body. */
    void belongTo(CompletableFuture<?> call) {
        this.call = call;
        call.whenComplete((response, error) -> onEnd(error));
    }

    HttpResponse.BodySubscriber<Void> onResponse(HttpResponse.ResponseInfo response) {
        status = response.statusCode();
        return HttpResponse.BodySubscribers.fromSubscriber(this);
    }

    /** Ends the stream, with the error that broke it or with null. */
    private void onEnd(Throwable error) {
        if (error != null) {
            failure = error;
        }
        parts.add(ByteBuffer.allocate(0));
    }

    @Override
    public void onSubscribe(Flow.Subscription subscription) {
        body.complete(subscription);
    }

    @Override
    public void onNext(List<ByteBuffer> buffers) {
        if (buffers.stream().noneMatch(ByteBuffer::hasRemaining)) {
            body.thenAccept(subscription -> subscription.request(1));
        }
        buffers.stream().filter(ByteBuffer::hasRemaining).forEach(parts::add);
    }

    @Override
    public void onError(Throwable error) {
        onEnd(error);
    }

    @Override
    public void onComplete() {
        onEnd(null);
    }
}
