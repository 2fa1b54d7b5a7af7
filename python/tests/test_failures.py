"""Faults of the user's code have a name, and lose nothing."""

import asyncio
import ctypes
import os
import re
import resource
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow
import pytest
from support import collect, processes, until

import coordd
from coordd.testing import items


def sleeps(_: object) -> None:
    time.sleep(120)


def holds_the_gil(_: object) -> None:
    re.match("(a*)*b", "a" * 100)


async def waits(_: object) -> None:
    await asyncio.Event().wait()


def segfaults(_: object) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


def exits(_: object) -> None:
    os._exit(7)


def stops(_: object) -> None:
    next(iter(()))


def is_fatal(_: object) -> None:
    raise coordd.Fatal("no restart mends this")


@pytest.mark.parametrize(
    ("function", "job", "cause"),
    [
        (sleeps, {"timeout": 1}, r"map\(sleeps\) has not returned within the job's timeout of 1 s.* in sleeps"),
        (holds_the_gil, {"timeout": 1}, r"map\(holds_the_gil\) has not returned.* in holds_the_gil"),
        (waits, {"timeout": 1}, r"map\(waits\) has not returned"),
        (segfaults, {}, r"killed by signal 11 .* in map\(segfaults\).* in segfaults"),
        (exits, {}, r"exited with status 7 in map\(exits\)"),
        (stops, {}, r"in stops.*StopIteration"),
        (is_fatal, {"max_failures": 1000}, r"Fatal: no restart mends this"),
        (lambda record: waits(record), {}, r"declare it with `async def`"),
    ],
)
def test_a_fault_names_its_function(function: Callable[[Any], Any], job: dict[str, Any], cause: str) -> None:
    with pytest.raises(coordd.JobFailed, match="(?s)" + cause):
        collect(lambda job: job.source(items([1])).map(function), **job)


def test_the_timeout_is_for_one_call_and_not_for_a_batch_or_a_source() -> None:
    def read(_: coordd.Split) -> Iterator[Any]:
        time.sleep(1.5)
        yield coordd.Batch(range(30)), 1

    slow = collect(lambda job: job.source(read).map(lambda n: time.sleep(0.05) or n), timeout=1)
    assert slow == list(range(30))


def test_a_task_restarts_after_a_crash() -> None:
    def crashes_once(n: int) -> int:
        if n == 50 and not Path("crashed").exists():
            Path("crashed").touch()
            os._exit(1)
        return n

    assert collect(lambda job: job.source(items(range(99))).map(crashes_once), max_failures=1) == list(range(99))
    assert Path("crashed").exists()


def test_a_passing_error_restarts_only_its_split() -> None:
    def read(split: coordd.Split) -> Iterator[Any]:
        yield [split.position, os.getpid()], (split.position or 0) + 1
        if split.position is None:
            raise coordd.Passing("429", wait=0.01)

    (first, pid), (second, same) = collect(lambda job: job.source(read))
    assert (first, second, same) == (None, 1, pid)


class OddItem(coordd.Sink[int]):
    def write(self, records: list[int]) -> None: ...
    def commit(self, commit: coordd.Commit) -> None: ...
    def prepare(self, checkpoint: int) -> Any:
        return {1: 2}


def test_a_failed_tasks_children_end_before_the_next_attempt_does() -> None:
    def leaves_a_child(n: int) -> int:
        if not Path("child").exists():
            Path("child").write_text(str(subprocess.Popen(["sleep", "120"]).pid))
            os._exit(1)
        until("the child's end", lambda: int(Path("child").read_text()) not in processes())
        return n

    assert collect(lambda job: job.source(items([1])).map(leaves_a_child), max_failures=1) == [1]


def keyed(key: Callable[[Any], Any], function: Callable[[Any, coordd.State], Any]) -> Any:
    return lambda job: job.source(items([1])).key_by(key).map(function)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda job: job.source(lambda _: iter([1])), "a source yields a record and a position"),
        (lambda job: job.source(lambda _: iter([(1, None)])), "a position that is not None"),
        (lambda job: job.source(items([1]), splits=[1]), "a split is a str"),
        (lambda job: job.source(items([1]), splits=lambda: 1 / 0), "(?s)listing the splits.*ZeroDivisionError"),
        (lambda job: job.source(lambda _: [(1, {0: 120})]), "a position holds the dict key 0"),
        (lambda job: job.source(lambda _: [(1, (1, 2))]), "a position holds the tuple"),
        (lambda job: job.source(items([1]), [coordd.Split("a", {1: 2})]), "the data of split 'a' holds the dict key"),
        (lambda job: (stream := job.source(items([1]))).sink(OddItem()) or stream, "its result holds the dict key 1"),
        (keyed(str, lambda n, state: state.update(c=Counter("a"))), "holds the Counter"),
        (keyed(str, lambda n, state: state.update(c=[{"a": signal.SIGINT}])), "holds the Signals"),
        (lambda job: job.source(items([1])).flat_map(str), "returned one str"),
        (lambda job: job.source(items([1])).map_batches(lambda _: {"a": 1}), "returned one dict"),
        (lambda job: job.source(items([1])).map_batches(lambda _: pyarrow.table({"a": [1]})), "returned one Table"),
        (lambda job: job.source(items([1])).key_by(str).flat_map(lambda n, _: b"ab"), "returned one bytes"),
        (
            lambda job: job.source(items([1])).key_by(str).map(lambda n, s: s.update(n=n), on_end=lambda state: state),
            "returned one State",
        ),
        (keyed(float, lambda n, _: n), "not the float 1.0"),
        (keyed(str, lambda n, state: state.update({n: 1})), "the dict key 1, which JSON"),
        (keyed(str, lambda n, state: state.update(at=[(n, n)])), r"the tuple \(1, 1\), which JSON"),
        (keyed(str, lambda n, state: state.update(seen={n})), "set is not JSON serializable.*name a codec"),
        (keyed(str, lambda n, state: state.set_timer(1)), "needs on_timer"),
    ],
)
def test_what_cannot_be_stored_as_it_is_is_refused(build: Any, cause: str) -> None:
    with pytest.raises(coordd.JobFailed, match=cause):
        collect(build)


@pytest.mark.parametrize(
    ("build", "run", "cause"),
    [
        (lambda job: job.read("missing").write("out"), {}, "read: .*missing"),
        (lambda job: job.read(".", "xml").write("out"), {}, 'read: its format is "xml"; for files use'),
        (lambda job: job.read("kafka://127.0.0.1:1/t", glob="*").write("out"), {}, "an argument for files"),
        (lambda job: job.source(items([1])).write("postgres://u:secret@127.0.0.1:1/db?table=t"), {}, "password"),
        (lambda job: job.source(items([1])), {"addr": "127.0.0.1:1"}, "takes no addr"),
    ],
)
def test_a_mistake_shows_before_there_is_a_job(build: Any, run: dict[str, Any], cause: str) -> None:
    job = coordd.Job("mistaken")
    build(job)
    with pytest.raises(coordd.Error, match=cause) as raised:
        job.run(standalone="state", **run)
    assert "secret" not in str(raised.value)
    assert not Path("state").exists()


def test_mistakes_in_the_declaration_raise_at_once() -> None:
    job = coordd.Job("declared")
    with pytest.raises(ValueError, match="has no source"):
        job.run(standalone="state")
    stream = job.source(items([1]), name="one")
    with pytest.raises(ValueError, match="two operators are named 'one'"):
        stream.write("out", name="one")
    with pytest.raises(ValueError, match="schema"):
        stream.write("out", "parquet")
    with pytest.raises(TypeError, match="a URL goes to write"):
        stream.sink("out")
    with pytest.raises(ValueError, match="interval is 0"):
        coordd.Job("declared", interval=0)
    with pytest.raises(ValueError, match="loopback"):
        job.run(standalone="state", listen="7400")
    with pytest.raises(ValueError, match="a path is empty"):
        job.run(standalone="")
