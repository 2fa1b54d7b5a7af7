"""The benchmark's jobs on Bytewax, for `python -m bytewax.run`."""

import json
from pathlib import Path

import bytewax.operators as op
import functions
from bytewax.connectors.files import DirSink, DirSource
from bytewax.dataflow import Dataflow

# Its file sink syncs after each batch, so it gets larger batches than its default of 1,000.
BATCH = 5000


def count(n, word):
    n = (n or 0) + 1
    return n, f"{word} {n}"


def flow(work, source, processes):
    dataflow = Dataflow("bench")
    lines = op.input("read", dataflow, DirSource(Path(source), batch_size=BATCH))
    if work == "running":
        words = op.key_on("key", op.flat_map("split", lines, str.split), lambda word: word)
        output = op.stateful_map("count", words, count)
    elif work == "totals":
        totals = op.count_final("count", op.flat_map("split", lines, str.split), lambda word: word)
        output = op.map("format", totals, lambda pair: (pair[0], f"{pair[0]} {pair[1]}"))
    else:
        # Its steps are not fused, so one step does all, with an encoder that is made once. The sink needs a key.
        encode = json.JSONEncoder(separators=(",", ":")).encode

        def transform(batch):
            paid = filter(functions.is_paid, map(json.loads, batch))
            return [(str(order["id"] % processes), encode(functions.summarize(order))) for order in paid]

        output = op.flat_map_batch("transform", lines, transform)
    Path("out").mkdir(exist_ok=True)
    op.output("write", output, DirSink(Path("out"), processes, file_namer=lambda index, _: f"part-{index}"))
    return dataflow
