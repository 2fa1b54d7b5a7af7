"""Sources, steps and sinks that are written in Python."""

import asyncio
import json
import os
import sqlite3
import threading
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.compute
import pytest
from support import collect, example, lines, until

import coordd
import coordd.testing
from coordd.testing import Collect, items


def test_steps_chain_and_fan_out() -> None:
    job, odd, sizes = coordd.Job("steps"), Collect("odd"), Collect("sizes")
    numbers = job.source(items(range(10_000))).flat_map(lambda n: None if n % 10 == 0 else (n, -n))
    numbers.filter(lambda n: n % 2).map(abs).sink(odd)
    numbers.map_batches(lambda batch: [len(batch)], size=100).sink(sizes)
    numbers.map(str).write("out")
    coordd.testing.run(job)

    expected = [m for n in range(10_000) if n % 10 for m in (n, -n)]
    assert odd.records() == [abs(n) for n in expected if n % 2]
    assert (max(sizes.records()), sum(sizes.records())) == (100, len(expected))
    assert lines() == [str(n) for n in expected]


def test_a_restore_goes_on_from_the_checkpoints_position() -> None:
    def pages(split: coordd.Split) -> Iterator[Any]:
        with open("starts", "a") as starts:
            print(json.dumps(split.position), file=starts)
        # It changes both in place, which must not reach what it has yielded.
        position, page = split.position or {"page": 0}, coordd.Batch()
        while position["page"] < 9:
            page[:] = [position["page"]] * (position["page"] % 3)
            position["page"] += 1
            yield page, position

    assert collect(lambda job: job.source(pages), crash_after=3) == [1, 2, 2, 4, 5, 5, 7, 8, 8]
    assert Path("starts").read_text().splitlines() == ["null", '{"page": 3}', '{"page": 3}']


def test_subtasks_are_processes_and_read_their_endless_splits_at_once() -> None:
    def read(split: coordd.Split) -> Iterator[Any]:
        Path(f"open-{split.id}").touch()
        until("all splits", lambda: len(list(Path().glob("open-*"))) == 4)
        yield (split.data, os.getpid()), 1

    def splits() -> list[coordd.Split]:
        return [coordd.Split(str(n), {"n": n}, endless=True) for n in range(4)]

    records = collect(lambda job: job.source(read, splits), parallelism=2)
    assert sorted(data["n"] for data, _ in records) == [0, 1, 2, 3]
    assert len({pid for _, pid in records} - {os.getpid()}) == 2


def test_a_generator_that_blocks_holds_back_neither_records_nor_checkpoints() -> None:
    job, output = coordd.Job("blocking", interval=0.02), Collect("out")

    def read(_: coordd.Split) -> Iterator[Any]:
        yield "first", 1
        until("its commit", output.records)
        yield "second", 2

    job.source(read).key_by(len).map(lambda record, _: record).sink(output)
    job.run(standalone="state")
    assert output.records() == ["first", "second"]


def test_async_functions_overlap_up_to_their_bound_and_keep_the_order() -> None:
    flying = 0

    async def read(_: coordd.Split) -> AsyncIterator[Any]:
        yield coordd.Batch(range(100)), 1

    async def call(n: int) -> tuple[int, int]:
        nonlocal flying
        flying += 1
        seen = flying
        await asyncio.sleep(0.001 * (n % 3))
        flying -= 1
        return n, seen

    async def twice(record: Any) -> AsyncIterator[Any]:
        yield record
        yield record

    async def is_even(record: Any) -> bool:
        return record[0] % 2 == 0

    records = collect(lambda job: job.source(read).map(call, concurrency=7).flat_map(twice).filter(is_even))
    assert [n for n, _ in records] == sorted(list(range(0, 100, 2)) * 2)
    assert max(seen for _, seen in records) == 7


def test_arrow_batches_have_every_field() -> None:
    def doubled(batch: pyarrow.RecordBatch) -> pyarrow.RecordBatch:
        return batch.append_column("twice", pyarrow.compute.multiply(batch["n"], 2))

    source = lambda _: [(coordd.Batch([{"n": 1}, {"n": 2, "late": "x"}]), 1)]  # noqa: E731
    assert collect(lambda job: job.source(source).map_batches(doubled, arrow=True)) == [
        {"n": 1, "late": None, "twice": 2},
        {"n": 2, "late": "x", "twice": 4},
    ]


def test_the_manuals_sink_commits_once_and_cleans_up() -> None:
    names: dict[str, Any] = {"coordd": coordd}
    exec(example("docs/python.md", "(coordd.Sink)"), names)

    class Twice(names["Table"]):
        def commit(self, commit: coordd.Commit) -> None:
            super().commit(commit)
            super().commit(commit)

    job = coordd.Job("table")
    job.source(items(map(str, range(20)))).sink(Twice())
    coordd.testing.run(job, crash_after=5)
    db = sqlite3.connect("shop.db")
    assert sorted(int(line) for (line,) in db.execute("SELECT line FROM lines")) == list(range(20))
    assert db.execute("SELECT count(*) FROM staged").fetchone() == (0,)


@pytest.mark.parametrize("connector", [True, False])
def test_a_sinks_checkpoint_does_not_wait_for_many_slow_records(connector: bool) -> None:
    seen: list[str] = []
    prepared_after: list[int] = []

    class Noting(Collect):
        def prepare(self, checkpoint: int) -> Any:
            prepared_after.append(len(seen))
            return super().prepare(checkpoint)

    def slow(record: str) -> int:
        seen.append(record)
        if not any(prepared_after):
            time.sleep(0.2)
        return next(filter(None, prepared_after), 0)

    Path("in").write_text("x\n" * 100)
    job, output = coordd.Job("slow", interval=0.02), Noting("out")
    (job.read("in") if connector else job.source(items("x" * 100))).map(slow).sink(output)
    coordd.testing.run(job)
    assert len(output.records()) == 100 and 0 < output.records()[-1] < 64


def test_the_helper_exposes_a_sink_that_publishes_early() -> None:
    class Eager(coordd.Sink[int]):
        async def write(self, records: list[int]) -> None:
            assert threading.current_thread() is threading.main_thread()
            with open("eager", "a") as file:
                print(*records, file=file)

        def prepare(self, checkpoint: int) -> None: ...
        def commit(self, commit: coordd.Commit) -> None: ...
        def close(self) -> None:
            Path("closed").touch()

    job = coordd.Job("eager")
    job.source(items(range(5))).sink(Eager())
    coordd.testing.run(job, crash_after=2)
    assert Path("eager").read_text().split() == ["0", "1", "2", "3", "2", "3", "4"]
    assert Path("closed").exists()


def test_the_helper_refuses_to_pass_without_its_crash() -> None:
    with pytest.raises(coordd.Error, match="nothing crashed"):
        collect(lambda job: job.source(items([1, 2])), crash_after=100)


def test_the_manuals_test_passes(tmp_path: Path) -> None:
    names: dict[str, Any] = {}
    exec(example("docs/python.md", "def test_"), names)
    names["test_counts_survive_a_crash"](tmp_path)
