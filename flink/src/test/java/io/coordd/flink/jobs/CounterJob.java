package io.coordd.flink.jobs;

import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.connector.source.util.ratelimit.RateLimiterStrategy;
import org.apache.flink.connector.datagen.source.DataGeneratorSource;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;

/** The benchmarks' job: 200 records a second, counted under 128 keys, and discarded. */
public final class CounterJob {
    private CounterJob() {}

    public static void main(String[] args) throws Exception {
        StreamExecutionEnvironment env = StreamExecutionEnvironment.getExecutionEnvironment();
        DataGeneratorSource<String> source = new DataGeneratorSource<>(
                Object::toString, Long.MAX_VALUE, RateLimiterStrategy.perSecond(200), Types.STRING);
        env.fromSource(source, WatermarkStrategy.noWatermarks(), "source")
                .keyBy(Numbering::key, Types.INT)
                .process(new Numbering())
                .sinkTo(new DiscardingSink<>());
        env.execute("counter");
    }
}
