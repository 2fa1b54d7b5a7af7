package io.coordd.flink;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.MissingNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;

/** JSON through the Jackson that Flink carries. Protobuf's JSON leaves out zeros, and quotes 64-bit numbers. */
final class Json {
    private static final ObjectMapper MAPPER = new ObjectMapper();

    private Json() {}

    static ObjectNode object() {
        return MAPPER.createObjectNode();
    }

    static byte[] bytes(JsonNode value) {
        return value.toString().getBytes(StandardCharsets.UTF_8);
    }

    /** Returns a node with no fields for what is not JSON. */
    static JsonNode parseOrMissing(byte[] text) {
        try {
            return MAPPER.readTree(text);
        } catch (IOException e) {
            return MissingNode.getInstance();
        }
    }

    /** Parses a record's value. */
    static JsonNode value(JsonNode record) {
        return parseOrMissing(Base64.getDecoder().decode(record.path("value").asText()));
    }

    /** Parses a message from a node. Anything else must not be taken for a message with all its fields zero. */
    static JsonNode message(byte[] text) throws CallException {
        JsonNode message = parseOrMissing(text);
        if (!message.isObject()) {
            throw CallException.notCoordd();
        }
        return message;
    }
}
