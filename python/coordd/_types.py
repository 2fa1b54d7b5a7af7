"""What a job's own code is given, and what it implements."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T")

MAX_SECONDS = 100 * 365 * 86400


class Split(NamedTuple):
    """A unit of a source's work, such as a shard or a feed. It has one reader at a time."""

    id: str
    data: Any = None
    """Anything that JSON holds, for the reader."""
    endless: bool = False
    """A subtask reads all its endless splits at once, and the others one after another."""
    after: Sequence[str] = ()
    """The ids of splits that must finish before this one starts."""
    position: Any = None
    """Where the reader goes on: the last position that it yielded before the checkpoint, or None at the start."""


class Batch(list[T]):
    """Records that share one position, such as a page of an API. A source yields it in place of a record."""


class State(dict[str, Any]):
    """The state of one key. It starts empty, and takes no room once it is empty again.

    Change it, and the values in it, freely, but only during the call that was given it.
    """

    __slots__ = ("_slot", "_timers", "key")

    key: Any
    _slot: int
    _timers: dict[int, float | None]

    def set_timer(self, seconds: float) -> None:
        """Have `on_timer` called for this key after so many seconds. It replaces the key's earlier timer."""
        if not -MAX_SECONDS <= seconds <= MAX_SECONDS:
            raise ValueError(f"a timer is set for a number of seconds up to 100 years, not {seconds!r}")
        self._timers[self._slot] = float(seconds)

    def cancel_timer(self) -> None:
        """Take back the key's timer, if it has one."""
        self._timers[self._slot] = None


class Task(NamedTuple):
    """One attempt of a sink's subtask."""

    subtask: int
    parallelism: int
    attempt: str
    """Never used again by any job, and safe in a file name. Put it in the name of staged output."""


class Commit(NamedTuple):
    """What all subtasks of a sink prepared for one checkpoint. `sink` and `checkpoint` are its token."""

    sink: str
    """Unique to this sink of this job."""
    checkpoint: int
    """Rises from one commit of a sink to the next."""
    items: list[Any]
    """What `Sink.prepare` returned."""


class Sink(ABC, Generic[T]):
    """Output in two steps, so that it appears exactly once. Any method may be `async def`.

    Each subtask has a copy of the object in its own process, and `commit` runs on yet another copy.
    """

    def open(self, task: Task) -> Awaitable[None] | None:
        """Start an attempt. Make connections here, and not in `__init__`."""
        return None

    @abstractmethod
    def write(self, records: list[T]) -> Awaitable[None] | None:
        """Buffer the records, or write them where no reader sees them."""

    @abstractmethod
    def prepare(self, checkpoint: int) -> Any:
        """Make what was written since the last call durable, but not visible.

        Return up to 1 MiB of JSON that names it for `commit`, or None if there is nothing.
        """

    @abstractmethod
    def commit(self, commit: Commit) -> Awaitable[None] | None:
        """Publish the items of a completed checkpoint.

        It runs on any worker, without `open`, and is tried until it succeeds. It may be repeated, even beside itself
        or after later commits, so it must be atomic on its token, or be a step that can succeed only once.
        """

    def staged(self) -> Awaitable[Iterable[str]] | Iterable[str]:
        """List the `Task.attempt` of all output that is staged, so that `discard` is called for the dead ones."""
        return ()

    def discard(self, attempt: str) -> Awaitable[None] | None:
        """Remove what a dead attempt has staged. No commit will publish it."""
        return None

    def close(self) -> Awaitable[None] | None:
        """End the attempt, within a few seconds. It is not called in a process that hangs or is killed."""
        return None


counts: dict[str, int] = {}
"""What `count` has added during the runtime's current call."""


def count(name: str, n: int = 1) -> None:
    """Add to a counter that `coordd job show` and the metrics show. Each record counts exactly once.

    Call it from a step's function or from a sink's `write`. A name has up to 64 of a-z, 0-9 and '_'.
    """
    if threading.current_thread() is not threading.main_thread():
        raise RuntimeError("coordd.count is for a step's function or a sink, and not for a source or another thread")
    if not isinstance(n, int) or n < 0:
        raise ValueError(f"a counter rises by a whole number, not by {n!r}")
    counts[name] = counts.get(name, 0) + n
