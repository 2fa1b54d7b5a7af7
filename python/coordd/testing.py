"""Runs a job in a test, with real processes, a real crash and a restore, and with no cluster.

def test_counts(tmp_path):
    job, output = coordd.Job("words"), coordd.testing.Collect(tmp_path / "out")
    job.source(coordd.testing.items(["a", "b", "a"])).key_by(str).map(count).sink(output)
    coordd.testing.run(job, crash_after=1)
    assert output.records() == [["a", 1], ["b", 1], ["a", 2]]
"""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from ._errors import Error
from ._job import Job
from ._types import Commit, Sink, Split, Task
from ._worker import Worker
from .client import Client

__all__ = ["Collect", "items", "run"]

T = TypeVar("T")

_NEVER = 86400


def run(job: Job, *, crash_after: int | None = None, timeout: float = 60) -> None:
    """Run a job to its end on a node of its own. The first exception of its code fails it, unless it has max_failures.

    With `crash_after`, the job runs three times:

    1. Its sources are held after so many records, a checkpoint is taken, and all its processes are killed.
    2. It is restored, reads as many again, and is killed with no checkpoint. So that work must leave no trace.
    3. It is restored again, and runs to its end.

    A connector is held only between its batches, which for files have up to 512 records.

    Raises:
        coordd.JobFailed: With the traceback of the job's code.
        coordd.Error: If the input has fewer records than `crash_after`.
        TimeoutError: If the job has not finished after `timeout` seconds.
    """
    if crash_after is not None and crash_after < 1:
        raise ValueError(f"crash_after is {crash_after}; it must be at least 1")
    deadline = time.monotonic() + timeout

    def until(worker: Worker, kind: str) -> Any:
        """Return the runtime's next event of that kind, or None if the job ends first."""
        while kind not in (event := worker.next_event(max(deadline - time.monotonic(), 0))):
            if "outcome" in event:
                return None
        return event[kind]

    def pass_records(worker: Worker, records: int) -> bool:
        worker.allow(records)
        return bool(until(worker, "holding"))

    with tempfile.TemporaryDirectory(prefix="coordd-test-") as directory:
        settings = {"standalone": directory, "max_failures": job._settings["max_failures"] or 0}
        if crash_after is not None:
            settings["interval"] = _NEVER
            with job._worker(**settings, hold=True, listen="127.0.0.1:0") as worker:
                client = Client(until(worker, "listening"), tls_dir="", timeout=timeout)
                if not (until(worker, "holding") and pass_records(worker, crash_after)):
                    raise Error(f"the job has finished before crash_after={crash_after} records, so nothing crashed")
                client.checkpoint(job.name)
            with job._worker(**settings, hold=True, listen="127.0.0.1:0") as worker:
                client = Client(until(worker, "listening"), tls_dir="", timeout=timeout)
                if until(worker, "holding"):
                    # A job takes a checkpoint when it starts, whatever its interval. That must be over first.
                    client.checkpoint(job.name)
                    pass_records(worker, crash_after)
        with job._worker(**settings) as worker:
            if (outcome := until(worker, "outcome")) != "finished":
                raise Error(f"the job has not finished: its worker has {outcome}")


def items(records: Iterable[T]) -> Callable[[Split], Iterator[tuple[T, int]]]:
    """Return a generator function for `Job.source` that reads these records."""
    listed = list(records)

    def items(split: Split) -> Iterator[tuple[T, int]]:
        for index in range(split.position or 0, len(listed)):
            yield listed[index], index + 1

    return items


class Collect(Sink[Any]):
    """Keeps the committed records, as JSON in a directory, since the job's processes share no memory with the test."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self._staged, self._published = Path(directory, "staged"), Path(directory, "published")
        for made in (self._staged, self._published):
            made.mkdir(parents=True)

    def records(self) -> list[Any]:
        """Return what is committed, in the order of the checkpoints and then of the subtasks."""
        return [
            json.loads(line) for path in sorted(self._published.iterdir()) for line in path.read_text().splitlines()
        ]

    def open(self, task: Task) -> None:
        self._task = task
        self._lines: list[str] = []

    def write(self, records: list[Any]) -> None:
        self._lines += map(json.dumps, records)

    def prepare(self, checkpoint: int) -> str | None:
        if not self._lines:
            return None
        name = f"{checkpoint:020} {self._task.subtask:05} {self._task.attempt}"
        (self._staged / name).write_text("\n".join(self._lines))
        self._lines = []
        return name

    def commit(self, commit: Commit) -> None:
        for name in commit.items:
            with contextlib.suppress(FileExistsError):  # a repeated commit
                os.link(self._staged / name, self._published / name)
