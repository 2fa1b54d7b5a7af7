package io.coordd.flink.jobs;

import java.time.Duration;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.SimpleStringEncoder;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.connector.file.sink.FileSink;
import org.apache.flink.connector.file.src.FileSource;
import org.apache.flink.connector.file.src.reader.TextLineInputFormat;
import org.apache.flink.core.fs.Path;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.filesystem.rollingpolicies.OnCheckpointRollingPolicy;

/** Watches the directory args[0], and writes its lines, numbered by key, to the directory args[1] exactly once. */
public final class FilesJob {
    private FilesJob() {}

    public static void main(String[] args) throws Exception {
        StreamExecutionEnvironment env = StreamExecutionEnvironment.getExecutionEnvironment();
        FileSource<String> source = FileSource.forRecordStreamFormat(new TextLineInputFormat(), new Path(args[0]))
                .monitorContinuously(Duration.ofMillis(100))
                .build();
        FileSink<String> sink = FileSink.forRowFormat(new Path(args[1]), new SimpleStringEncoder<String>())
                .withRollingPolicy(OnCheckpointRollingPolicy.build())
                .build();
        env.fromSource(source, WatermarkStrategy.noWatermarks(), "source").uid("source")
                .keyBy(Numbering::key, Types.INT)
                .process(new Numbering()).uid("numbering")
                .sinkTo(sink).uid("sink");
        env.execute("number-lines");
    }
}
