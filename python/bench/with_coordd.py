"""The benchmark's jobs on coordd. Arguments: the work, the input and the parallelism."""

import sys
from collections import Counter

import functions

import coordd

work, source, parallelism = sys.argv[1:]
job = coordd.Job("bench", parallelism=int(parallelism), interval=1)


def count(word, state):
    state["n"] = n = state.get("n", 0) + 1
    return f"{word} {n}"


def count_batch(lines):
    return Counter(word for line in lines for word in line.split()).items()


def add(pair, state):
    state["n"] = state.get("n", 0) + pair[1]


if work == "running":
    job.read(source).flat_map(str.split).key_by(lambda word: word).map(count).write("out")
elif work == "totals":
    pairs = job.read(source).map_batches(count_batch).key_by(lambda pair: pair[0])
    pairs.flat_map(add, on_end=lambda state: [f"{state.key} {state['n']}"]).write("out")
elif work == "json":
    job.read(source, "jsonl").filter(functions.is_paid).map(functions.summarize).write("out", "jsonl")
else:
    job.source(lambda _: [("first", 1)]).map(functions.note_first_record).write("out")
job.run(standalone="state")
