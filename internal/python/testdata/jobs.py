"""The jobs of job_test.go and postgres_test.go. The arguments are a function's name and its own."""

import base64
import json
import sys
import tempfile
import time
from pathlib import Path

import coordd
from coordd import testing


def write(records, url, format=None):
    job = coordd.Job("write")
    job.source(testing.items(records)).write(url, format)
    testing.run(job, crash_after=2)


def read(url, format=None, show=repr, **options):
    job, output = coordd.Job("read"), testing.Collect(tempfile.mkdtemp(dir="."))
    job.read(url, format, **options).map(show).sink(output)
    testing.run(job)
    return output.records()


def expect(got, want):
    assert got == want, f"got {got}, want {want}"


def keyed():
    def read(split):
        for start in range(split.position or 0, 3000, 100):
            yield coordd.Batch(range(start, start + 100)), start + 100

    def count(n, state):
        time.sleep(0.0002)  # Records then queue up in front of a barrier, which so finds a batch open.
        state["n"] = state.get("n", 0) + 1
        return n, state["n"]

    job, output = coordd.Job("keyed"), testing.Collect("out")
    job.source(read).key_by(lambda n: n % 7).map(count).sink(output)
    testing.run(job, crash_after=11)
    expect(output.records(), [[n, n // 7 + 1] for n in range(3000)])


def kafka(broker):
    now = float(int(time.time()))
    messages = [
        coordd.Message(b"a", b'{"n": 1}', (("h", b"v"), ("h", None)), now),
        coordd.Message(b"tombstone", None, (), now),
        coordd.Message(None, b"1,2", (), now),
        coordd.Message(b"", b"[3,\n4]", (), now),
    ]
    write(messages, f"{broker}/in", "messages")
    topic = f"{broker}/in?until=end"
    expect(read(topic, "messages"), [repr(message) for message in messages])
    expect(read(topic, "jsonl", rejects="bad"), ["{'n': 1}", "[3, 4]"])
    rejects = [json.loads(line) for part in sorted(Path("bad").glob("part-*")) for line in part.open()]
    expect([base64.b64decode(r.get("key") or r["value"]) for r in rejects], [b"tombstone", b"1,2"])

    lines = ["one", "two\nlines", "", "é"]
    write(lines, f"{broker}/out")
    expect(read(f"{broker}/out?until=end", show=str), lines)


def s3(bucket):
    write(map(str, range(5)), f"{bucket}/numbers")
    expect(sorted(read(f"{bucket}/numbers", show=int)), [0, 1, 2, 3, 4])


def postgres(database):
    rows = [{"id": 2**60 + n, "name": f"é{n}" if n else None} for n in range(5)]
    write(rows, f"{database}&table=orders")
    copied = read(f"{database}&tables=orders&until=snapshot", show=lambda event: event["after"])
    expect(sorted(copied, key=lambda row: row["id"]), rows)


globals()[sys.argv[1]](*sys.argv[2:])
