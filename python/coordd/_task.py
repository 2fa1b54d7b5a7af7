"""A task process. It answers the calls of internal/python/process.go, one at a time, on its main thread.

A reply may overtake the reply to an earlier `read`, which waits until its split has records.
"""

from __future__ import annotations

import contextlib
import gc
import inspect  # noqa: F401 - every task needs it, and the spawner imports this module once for all
import json
import os
import select
import socket
import time
from collections.abc import Callable
from typing import Any

from . import _calls as calls
from . import _columns as columns
from . import _graph as graph
from . import _types as types
from . import _wire as wire
from ._codec import exact_json
from ._errors import Fatal, Passing
from ._keyed import KeyedStep
from ._reader import Reader
from ._steps import Pace, Steps
from ._watch import Pulse, Watch

Reply = tuple[wire.Head, list[bytes]]

_MAX_TRACEBACK = 12 << 10
_CLOSE_GRACE = 0.2
"""How long generators get to run their `finally` blocks. One that is blocked cannot."""


def serve(sock: socket.socket, stages: list[graph.Stage], pulse: Pulse, timeout: float, one_by_one: bool) -> None:
    # A child that the user's code starts must not keep the socket open, or the runtime would miss this process's death.
    sock.set_inheritable(False)
    sock.setblocking(True)
    os.register_at_fork(after_in_child=sock.close)
    # Batches make many young objects and few cycles. By default the collector would pass over each batch many times.
    gc.set_threshold(100_000)
    with contextlib.suppress(EOFError, ConnectionError):
        _Task(sock, stages, Watch(pulse, timeout), one_by_one).serve()


class _Task:
    def __init__(self, sock: socket.socket, stages: list[graph.Stage], watch: Watch, one_by_one: bool) -> None:
        self._sock, self._watch, self._one_by_one = sock, watch, one_by_one
        self._nodes: dict[str, Any] = {
            node.name: node for stage in stages for node in (stage, *stage.exits()) if not isinstance(node, graph.KeyBy)
        }
        self._steps = {stage.name: Steps(stage, watch) for stage in stages}
        self._paces = {stage.name: Pace(stage) for stage in stages}
        self._keyed = {stage.name: KeyedStep(stage, watch) for stage in stages if isinstance(stage, graph.Keyed)}
        self._readers: dict[int, Reader] = {}
        self._stopped: list[Reader] = []
        self._waiting: dict[int, wire.Frame] = {}  # the `read` call of each reader that has one
        self._held: dict[tuple[int, str], list[Any]] = {}  # by the call that made them, and their sink
        self._opened: list[graph.OwnSink] = []
        self._woken, self._waker = os.pipe()
        os.set_blocking(self._waker, False)

    def serve(self) -> None:
        poll = select.poll()
        poll.register(self._sock, select.POLLIN)
        poll.register(self._woken, select.POLLIN)
        while True:
            delays = {number: self._readers[number].due_in() for number in self._waiting}
            delay = min((delay for delay in delays.values() if delay is not None), default=None)
            ready = [fd for fd, _ in poll.poll(None if delay is None else delay * 1000)]
            if self._woken in ready:
                os.read(self._woken, 1 << 16)
            if self._sock.fileno() in ready:
                call = wire.receive(self._sock)
                self._answer(call, getattr(self, "_on_" + call.head["op"]))
            # The reader that has waited longest goes first, and then other calls get their turn.
            due = next((number for number in self._waiting if delays.get(number) == 0), None)
            if due is not None:
                self._answer(self._waiting.pop(due), self._take)

    def _answer(self, call: wire.Frame, handle: Callable[[wire.Frame], Reply | None]) -> None:
        try:
            if reply := handle(call):
                self._watch.begin("")
                wire.send(self._sock, call.id, {**reply[0], "counts": types.counts}, reply[1])
        except BaseException as error:
            failure = _describe(self._watch.place(), error)
            self._watch.begin("")
            wire.send(self._sock, call.id, {"failure": failure})
        types.counts.clear()

    def _node(self, call: wire.Frame) -> Any:
        return self._nodes[call.head["operator"]]

    def _pass_on(self, call: wire.Frame, records: list[Any], **head: Any) -> Reply:
        output = self._steps[call.head["operator"]].run(records)
        for sink, held in output.held.items():
            self._held[call.id, sink] = held
        return {"sizes": output.sizes, **head}, output.columns

    # A connector's records

    def _on_apply(self, call: wire.Frame) -> Reply:
        stage = self._node(call)
        self._watch.begin(f"decoding the records of {stage.name!r}")
        began, pace = time.monotonic(), self._paces[stage.name]
        records = columns.reader(stage.settings["read"]["format"])(call.parts[0])
        head, parts = self._pass_on(call, records)
        pace.observe(len(records), time.monotonic() - began)
        return {**head, "want": pace.size}, parts

    # The user's source

    def _on_discover(self, call: wire.Frame) -> Reply:
        stage: graph.OwnSource = self._node(call)
        self._watch.begin(f"listing the splits of {stage.name!r}")
        splits = []
        for split in calls.result_of(stage.splits()) if callable(stage.splits) else stage.splits:
            if isinstance(split, str):
                split = types.Split(split)
            if not isinstance(split, types.Split) or not isinstance(split.id, str):
                raise Fatal(f"a split is a str, or a coordd.Split whose id is one, not {split!r:.120}")
            data = exact_json(split.data, f"the data of split {split.id!r}").decode()
            splits.append({"id": split.id, "data": data, "endless": bool(split.endless), "after": list(split.after)})
        return {"splits": splits}, []

    def _on_start(self, call: wire.Frame) -> Reply:
        stage: graph.OwnSource = self._node(call)
        given, position = call.head["split"], call.parts[0]
        self._watch.begin(f"decoding the position of split {given['id']!r}")
        data, after = json.loads(given["data"]), tuple(given["after"] or ())
        split = types.Split(given["id"], data, given["endless"], after, json.loads(position) if position else None)
        pace = Pace(stage, fixed=1) if self._one_by_one else self._paces[stage.name]
        self._readers[call.id] = Reader(stage.read, split, pace, self._wake)
        return {}, []

    def _on_read(self, call: wire.Frame) -> None:
        self._readers[call.head["reader"]].asked()
        self._waiting[call.head["reader"]] = call

    def _take(self, call: wire.Frame) -> Reply:
        reader = self._readers[call.head["reader"]]
        records, position, ended = reader.take()
        if ended and reader.error is not None and not position:  # The records before the error go first.
            self._watch.begin(f"source({graph.name_of(self._node(call).read)})")
            raise reader.error
        began, finished = time.monotonic(), ended and reader.error is None
        reply = self._pass_on(call, records, position=position and position.decode(), ended=finished)
        reader.in_steps = time.monotonic() - began
        return reply

    def _on_stop(self, call: wire.Frame) -> Reply:
        self._waiting.pop(call.head["reader"], None)
        reader = self._readers.pop(call.head["reader"])
        reader.stop()
        self._stopped = [other for other in (*self._stopped, reader) if other.is_alive()]
        return {}, []

    def _wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._waker, b"\0")

    # A keyed step

    def _on_process(self, call: wire.Frame) -> Reply:
        began, name = time.monotonic(), call.head["operator"]
        step, pace = self._keyed[name], self._paces[name]
        keys, states, slots, records, fired, ending = call.parts
        step.load(keys, states)
        made = step.process(slots, records) + step.fire(fired) + step.end(ending)
        head, parts = self._pass_on(call, made, timers=step.take_timers())
        pace.observe((len(slots) + len(fired) + len(ending)) // 4, time.monotonic() - began)
        return {**head, "want": pace.size}, parts

    def _on_save(self, call: wire.Frame) -> Reply:
        return {}, [self._keyed[call.head["operator"]].save()]

    # The user's sink

    def _call_sink(self, node: graph.OwnSink, method: str, *args: Any) -> Any:
        self._watch.begin(f"{type(node.sink).__name__}.{method}")
        return calls.result_of(getattr(node.sink, method)(*args))

    def _on_open(self, call: wire.Frame) -> Reply:
        self._call_sink(self._node(call), "open", types.Task(**call.head["task"]))
        self._opened.append(self._node(call))
        return {}, []

    def _on_write(self, call: wire.Frame) -> Reply:
        self._call_sink(self._node(call), "write", self._held.pop((call.head["batch"], call.head["operator"])))
        return {}, []

    def _on_prepare(self, call: wire.Frame) -> Reply:
        item = self._call_sink(self._node(call), "prepare", call.head["checkpoint"])
        return {}, [b"" if item is None else exact_json(item, "its result")]

    def _on_commit(self, call: wire.Frame) -> Reply:
        items = [json.loads(item) for item in columns.split(call.parts[0])]
        self._call_sink(self._node(call), "commit", types.Commit(call.head["sink"], call.head["checkpoint"], items))
        return {}, []

    def _on_staged(self, call: wire.Frame) -> Reply:
        return {"attempts": sorted(set(self._call_sink(self._node(call), "staged")))}, []

    def _on_discard(self, call: wire.Frame) -> Reply:
        self._call_sink(self._node(call), "discard", call.head["attempt"])
        return {}, []

    def _on_close(self, _: wire.Frame) -> Reply:
        deadline = time.monotonic() + _CLOSE_GRACE
        for reader in self._stopped:
            reader.join(max(deadline - time.monotonic(), 0))
        for node in self._opened:
            self._call_sink(node, "close")
        return {}, []


def _describe(place: str, error: BaseException) -> wire.Head:
    """Describe an exception for the runtime, with a traceback that starts at the user's first frame."""
    import traceback

    machinery = (os.path.dirname(__file__) + os.sep, os.path.join(os.path.dirname(os.__file__), "asyncio") + os.sep)
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename.startswith(machinery):
        frames = frames.tb_next
    if isinstance(error, Passing):
        return {"text": str(error), "passing": True, "wait": float(error.wait)}
    text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    if len(text) > _MAX_TRACEBACK:
        text = f"{text[: _MAX_TRACEBACK // 2]}\n...\n{text[-_MAX_TRACEBACK // 2 :]}"
    return {"text": f"in {place or 'a Python task'}:\n{text}", "fatal": isinstance(error, Fatal)}
