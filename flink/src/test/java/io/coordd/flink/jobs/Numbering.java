package io.coordd.flink.jobs;

import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;

/** Turns each line into "KEY NUMBER LINE", where the numbers count from 1 under each key. */
public final class Numbering extends KeyedProcessFunction<Integer, String, String> {
    private static final long serialVersionUID = 1L;

    private transient ValueState<Long> count;

    static int key(String line) {
        return Math.floorMod(line.hashCode(), 128);
    }

    @Override
    public void open(OpenContext context) {
        count = getRuntimeContext().getState(new ValueStateDescriptor<>("count", Types.LONG));
    }

    @Override
    public void processElement(String line, Context context, Collector<String> out) throws Exception {
        long number = count.value() == null ? 1 : count.value() + 1;
        count.update(number);
        out.collect(context.getCurrentKey() + " " + number + " " + line);
    }
}
