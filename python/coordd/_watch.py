"""How the spawner learns that a task hangs, and in what, at no cost for each record."""

from __future__ import annotations

import mmap
import threading
import time
from collections.abc import Iterator
from operator import length_hint
from typing import Any, TypeVar

T = TypeVar("T")

_COUNT, _TEXT = 8, 248  # bytes


def period(timeout: float) -> float:
    """The time between two looks at a task's progress."""
    return min(timeout / 4, 1)


class Pulse:
    """Memory that a task shares with the spawner: a count of beats, and a text that says what the task does."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _COUNT + _TEXT)

    def beats(self) -> int:
        return int.from_bytes(self._memory[:_COUNT], "little")

    def beat(self) -> None:
        self._memory[:_COUNT] = (self.beats() + 1).to_bytes(_COUNT, "little")

    def doing(self) -> str:
        return self._memory[_COUNT:].rstrip(b"\0").decode(errors="replace")

    def set_doing(self, text: str) -> None:
        self._memory[_COUNT:] = text.encode(errors="replace")[:_TEXT].ljust(_TEXT, b"\0")


class Watch:
    """Beats from a thread of its own for as long as the main thread is idle or gets on.

    Code that holds the GIL for ever stops that thread too, and so also counts as hung.
    """

    def __init__(self, pulse: Pulse, timeout: float) -> None:
        self.doing = ""
        self._pulse = pulse
        self._records: list[Any] = []
        self._left: Iterator[Any] = iter(())
        threading.Thread(target=self._run, args=(period(timeout),), name="coordd-watch", daemon=True).start()

    def begin(self, doing: str) -> None:
        """Say what the main thread does from now on. Nothing means that it is idle."""
        self.doing, self._records = doing, []
        self._pulse.set_doing(doing)
        self._pulse.beat()

    def over(self, doing: str, records: list[T]) -> Iterator[T]:
        """Begin a loop over records, in which taking the next one counts as getting on."""
        self.begin(doing)
        self._records, self._left = records, iter(records)
        return self._left

    def beat(self) -> None:
        """Say that the main thread has got on in some other way."""
        self._pulse.beat()

    def forget_records(self) -> None:
        """Say that several records are in flight, so that none is blamed for an error."""
        self._records = []

    def place(self) -> str:
        """Say where the main thread is, for an error."""
        taken = len(self._records) - length_hint(self._left)
        if not self._records or taken < 1:
            return self.doing
        import reprlib

        short = reprlib.Repr()
        short.maxstring = short.maxother = 120
        return f"{self.doing}, at the record {short.repr(self._records[taken - 1])}"

    def _run(self, seconds: float) -> None:
        before = 0
        while True:
            left = length_hint(self._left)
            if not self.doing or left != before:
                self._pulse.beat()
            before = left
            time.sleep(seconds)
