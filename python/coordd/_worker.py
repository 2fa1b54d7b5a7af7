"""The process in which the user calls `Job.run`. It runs none of the job's code.

It has two children: the runtime, and the spawner, whose own children are the task processes. Each of the three holds
a socket whose end tells it that another is gone, however that came about, so none outlives the others:

    this process dies   the runtime exits at once
    the runtime dies    the spawner kills the tasks, and `wait` raises
    the spawner dies    the runtime kills the tasks, and exits
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import threading
from collections.abc import Iterator
from typing import Literal

from . import _spawner as spawner
from . import _wire as wire
from ._binary import binary
from ._errors import Error, JobFailed, Refused
from ._graph import Plan, Stage

Outcome = Literal["finished", "left", "stopped"]

PROTOCOL = 1
"""The version of all that crosses the sockets. The runtime refuses any but its own."""


class Worker:
    """One worker of a job. Leaving its `with` block kills what is left of it."""

    def __init__(self, plan: Plan, stages: list[Stage], timeout: float) -> None:
        command = [binary(), "py-worker", *(["--lake"] if _needs_lake(plan) else [])]
        with contextlib.ExitStack() as undo:
            self._spawner, to_spawner = spawner.start(stages, timeout, one_by_one="hold" in plan)
            undo.callback(self._await_spawner)
            self._control, theirs = wire.pair()
            undo.enter_context(self._control)
            with to_spawner, theirs:
                fds = [theirs.fileno(), to_spawner.fileno()]
                self._runtime = subprocess.Popen([*command, *map(str, fds)], pass_fds=fds, stdin=subprocess.DEVNULL)
            undo.callback(self._runtime.wait)
            undo.callback(self._runtime.kill)
            self._tell({**plan, "protocol": PROTOCOL})
            self._undo = undo.pop_all()

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def wait(self) -> Outcome:
        """Wait for the worker's end. The first Ctrl-C or SIGTERM hands its work over, and the second does not wait."""
        with self._leaving_on_signals():
            while "outcome" not in (event := self.next_event()):
                pass
        outcome: Outcome = event["outcome"]
        return outcome

    def next_event(self, timeout: float | None = None) -> wire.Head:
        """Return the runtime's next message, or raise the error with which it has ended."""
        poll = select.poll()
        poll.register(self._control, select.POLLIN)
        if not poll.poll(None if timeout is None else timeout * 1000):
            raise TimeoutError("the job has not finished in time")
        try:
            event = wire.receive(self._control).head
        except EOFError:
            raise Error(f"the job's runtime {spawner.ending(self._runtime.wait())}") from None
        if "error" in event:
            raise {"failed": JobFailed, "refused": Refused}.get(event["kind"], Error)(event["error"])
        return event

    def allow(self, records: int) -> None:
        """Let sources that are held pass on so many records."""
        self._tell({"allow": records})

    def _tell(self, head: wire.Head) -> None:
        with contextlib.suppress(ConnectionError):  # next_event says why the runtime is gone
            wire.send(self._control, 0, head)

    @contextlib.contextmanager
    def _leaving_on_signals(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

        def restore() -> None:
            for number, handler in before.items():
                signal.signal(number, handler)

        def leave(*_: object) -> None:
            restore()
            # A shell starts a background job with SIGINT ignored. The first one was obeyed, so the second must be.
            if before[signal.SIGINT] == signal.SIG_IGN:
                signal.signal(signal.SIGINT, signal.default_int_handler)
            self._tell({"leave": True})

        for number in before:
            signal.signal(number, leave)
        try:
            yield
        finally:
            restore()

    def _await_spawner(self) -> None:
        # It ends the tasks and then itself, now that the runtime is gone.
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self._spawner, 0)


def _needs_lake(plan: Plan) -> bool:
    ends = [stage.get("read") for stage in plan["stages"]]
    ends += [end.get("write") for stage in plan["stages"] for end in stage["exits"]]
    return any(end["format"] == "parquet" or end["url"].lower().startswith("iceberg://") for end in ends if end)
