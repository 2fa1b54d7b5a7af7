import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.formats.common.TimestampFormat;
import org.apache.flink.formats.json.JsonParserRowDataDeserializationSchema;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.flink.table.types.logical.RowType;
import org.apache.iceberg.PartitionSpec;
import org.apache.iceberg.Schema;
import org.apache.iceberg.flink.FlinkSchemaUtil;
import org.apache.iceberg.flink.TableLoader;
import org.apache.iceberg.flink.sink.IcebergSink;
import org.apache.iceberg.hadoop.HadoopTables;
import org.apache.iceberg.types.Types;
import org.apache.iceberg.types.Types.NestedField;

/**
 * Copies the topic "events" to a new Iceberg table, with all of Flink in this JVM, and prints the job's milliseconds.
 * The arguments are the broker, a directory, the parallelism and the checkpoint interval.
 */
public final class Peer {
  private static final Schema SCHEMA =
      new Schema(
          NestedField.required(1, "id", Types.LongType.get()),
          NestedField.optional(2, "at", Types.TimestampType.withZone()),
          NestedField.optional(3, "session", Types.StringType.get()),
          NestedField.optional(4, "page", Types.StringType.get()),
          NestedField.optional(5, "agent", Types.StringType.get()),
          NestedField.optional(6, "millis", Types.IntegerType.get()),
          NestedField.optional(7, "ok", Types.BooleanType.get()));

  private Peer() {}

  public static void main(String[] args) throws Exception {
    String broker = args[0];
    String table = "file://" + args[1] + "/events";
    new HadoopTables().create(SCHEMA, PartitionSpec.unpartitioned(), Map.of("format-version", "2"), table);

    Map<String, String> settings =
        Map.of(
            "parallelism.default", args[2],
            "execution.checkpointing.interval", args[3],
            "execution.checkpointing.mode", "EXACTLY_ONCE",
            "execution.checkpointing.dir", "file://" + args[1] + "/checkpoints",
            "restart-strategy.type", "none",
            "pipeline.object-reuse", "true",
            "rest.bind-address", "127.0.0.1",
            "jobmanager.bind-host", "127.0.0.1",
            "taskmanager.bind-host", "127.0.0.1");
    var env = StreamExecutionEnvironment.getExecutionEnvironment(Configuration.fromMap(settings));

    RowType row = FlinkSchemaUtil.convert(SCHEMA);
    var json =
        new JsonParserRowDataDeserializationSchema(
            row, InternalTypeInfo.of(row), false, false, TimestampFormat.ISO_8601);
    KafkaSource<RowData> source =
        KafkaSource.<RowData>builder()
            .setBootstrapServers(broker)
            .setTopics("events")
            .setProperty("isolation.level", "read_committed")
            .setProperty("enable.metrics.push", "false")
            .setStartingOffsets(OffsetsInitializer.earliest())
            .setBounded(OffsetsInitializer.latest())
            .setValueOnlyDeserializer(json)
            .build();
    IcebergSink.forRowData(env.fromSource(source, WatermarkStrategy.noWatermarks(), "events"))
        .tableLoader(TableLoader.fromHadoopTable(table))
        .append();
    System.out.println(env.execute().getNetRuntime());
  }
}
