"""Runs a source's generator for one split."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import AsyncIterable, Callable, Iterator
from typing import Any

from ._codec import exact_json
from ._graph import Function
from ._steps import Pace
from ._types import Batch, Split

LINGER = 0.01
"""The longest that a record waits for its batch to fill."""


class _Encoded(bytes):
    """A position that is already JSON."""


class Reader:
    """Reads ahead on a thread of its own, so that a generator which blocks holds back no record and no checkpoint.

    That thread appends to `_items`, and the main thread takes from their front. `wake` tells the main thread that
    `due_in` has changed.
    """

    def __init__(self, read: Function, split: Split, pace: Pace, wake: Callable[[], None]) -> None:
        self.split, self.pace = split, pace
        self.error: BaseException | None = None
        self.in_steps = 0.0  # the seconds that the last batch took in the stage's steps
        self._wake = wake
        self._items: list[tuple[Any, Any]] = []
        self._room = threading.Event()
        self._ended = self._stopped = self._has_batches = False
        self._taken, self._taken_at = 0, time.monotonic()
        self._waited_since: float | None = None
        self._ahead = 0  # records read ahead; a Batch counts for all of its own
        self._thread = threading.Thread(target=self._run, args=(read,), name=f"split {split.id}", daemon=True)
        self._thread.start()

    def asked(self) -> None:
        """Note that the runtime has passed the last batch on, and wants the next."""
        self.pace.observe(self._taken, self.in_steps, time.monotonic() - self._taken_at - self.in_steps)

    def due_in(self) -> float | None:
        """Return the seconds until `take` should be called, or None if there is nothing to take."""
        if self._ended or self._ahead >= self.pace.size:
            return 0
        if not self._items:
            return None
        now = time.monotonic()
        if self._waited_since is None:
            self._waited_since = now
        return max(self._waited_since + LINGER - now, 0)

    def take(self) -> tuple[list[Any], bytes | None, bool]:
        """Return records, the position after them if it has moved, and whether the generator has ended."""
        ended = self._ended  # read first, since items may be added until it is set
        self._ahead = 0
        items = self._items[:]
        del self._items[: len(items)]
        self._room.set()
        records = [record for record, _ in items]
        if self._has_batches:
            records = [one for record in records for one in (record if type(record) is Batch else (record,))]
        self._taken, self._taken_at, self._waited_since = len(records), time.monotonic(), None
        if not items:
            return records, None, ended
        position = items[-1][1]
        return records, position if type(position) is _Encoded else json.dumps(position).encode(), ended

    def stop(self) -> None:
        """Close the generator when it next yields."""
        self._stopped = True
        self._room.set()

    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def join(self, seconds: float) -> None:
        self._thread.join(seconds)

    def _run(self, read: Function) -> None:
        try:
            pairs = read(self.split)
            self._read(_iterate_async(pairs) if isinstance(pairs, AsyncIterable) else iter(pairs))
        except BaseException as error:
            self.error = error
        self._ended = True
        self._wake()

    def _read(self, pairs: Iterator[Any]) -> None:
        items, pace = self._items, self.pace
        for pair in pairs:
            if type(pair) is not tuple or len(pair) != 2 or pair[1] is None:
                raise TypeError(f"a source yields a record and a position that is not None, not {pair!r:.120}")
            record, position = pair
            # The generator goes on before the batch is taken, and may change a position or a Batch in place.
            if type(position) is not int and type(position) is not str:
                pair = record, position = record, _Encoded(exact_json(position, "a position"))
            if type(record) is Batch:
                pair, self._has_batches = (Batch(record), position), True
                self._ahead += len(record)
            items.append(pair)
            if len(items) == 1:
                self._wake()
            self._ahead += 1
            if self._ahead >= pace.size:
                self._room.clear()
                self._wake()
                if items and not self._stopped:
                    self._room.wait()
            if self._stopped:
                return


def _iterate_async(pairs: AsyncIterable[Any]) -> Iterator[Any]:
    import asyncio

    loop = asyncio.new_event_loop()
    iterator = aiter(pairs)
    try:
        while True:
            try:
                yield loop.run_until_complete(anext(iterator))
            except StopAsyncIteration:
                return
    finally:
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()
