"""The process that forks task processes. internal/python/spawner.go is its client.

It is a fork of the user's process, so lambdas and closures reach the tasks without being pickled, and nothing is
imported twice. It has one thread and runs none of the job's code, so it is safe to fork again, and it can always kill
a task that hangs. Each task leads a process group, so that its own children end with it. The spawner kills all those
groups when the runtime is gone.
"""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import os
import select
import signal
import socket
import struct
import sys
import time
from collections.abc import Iterator

from . import _wire as wire
from ._graph import Stage
from ._watch import Pulse, period

# A request is the id of a process to end, or 0 together with the socket of one to start.
_REQUEST = struct.Struct("<I")
_DUMP_AND_DIE = signal.SIGUSR2


def start(stages: list[Stage], timeout: float, one_by_one: bool) -> tuple[int, socket.socket]:
    """Return the spawner's process id, and the socket for the runtime."""
    ours, theirs = wire.pair()
    _flush()
    pid = os.fork()
    if pid == 0:
        with _never_returning():
            theirs.close()
            os.setpgid(0, 0)  # so that it outlives a kill of the user's group, and ends the tasks
            _detach()
            spawner = _Spawner(ours, stages, timeout, one_by_one)
            with contextlib.closing(spawner), contextlib.suppress(EOFError, ConnectionError):
                spawner.serve()
    ours.close()
    return pid, theirs


def ending(code: int) -> str:
    """Say how a process has ended, given its exit code as `subprocess` has it."""
    return f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"


def _detach() -> None:
    """Drop what the user's process has set up for itself."""
    signal.set_wakeup_fd(-1)
    # A service manager signals every process. The tasks must live on until their work is handed over.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # or a print from this group could stop it
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # A task is ended by SIGKILL, and would lose what it had buffered.
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(line_buffering=True)
    # The collector then never visits the inherited objects, so their pages stay shared.
    gc.freeze()


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        if stream is not None:
            stream.flush()


@contextlib.contextmanager
def _never_returning() -> Iterator[None]:
    """Keep a fork from running the rest of the user's program, and its exit handlers."""
    try:
        yield
        os._exit(0)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(1)


class _Child:
    def __init__(self, pid: int, pulse: Pulse, dump: int) -> None:
        self.pid, self.pulse, self.dump = pid, pulse, dump
        self.beats, self.silent_for = pulse.beats(), 0.0
        self.hung = False


class _Spawner:
    def __init__(self, sock: socket.socket, stages: list[Stage], timeout: float, one_by_one: bool) -> None:
        self._sock, self._stages, self._timeout, self._one_by_one = sock, stages, timeout, one_by_one
        self._children: dict[int, _Child] = {}

    def serve(self) -> None:
        from . import _task  # noqa: F401 - imported once for all tasks, while the runtime starts

        poll = select.poll()
        poll.register(self._sock, select.POLLIN)
        checked = time.monotonic()
        while True:
            if poll.poll(period(self._timeout) * 1000):
                request, fds, _, _ = socket.recv_fds(self._sock, _REQUEST.size, 1)
                if not request:
                    raise EOFError
                (pid,) = _REQUEST.unpack(request)
                wire.send(self._sock, 0, {"ending": self._end(pid)} if pid else self._spawn(fds))
            # If the whole machine or container was paused, that time is not the tasks' fault.
            now = time.monotonic()
            elapsed, checked = min(now - checked, period(self._timeout)), now
            for child in self._children.values():
                self._check(child, elapsed)

    def close(self) -> None:
        for pid in list(self._children):
            self._end(pid)

    def _spawn(self, fds: list[int]) -> wire.Head:
        from ._task import serve

        if not fds:
            return {"error": "the worker has too many open files"}
        with socket.socket(fileno=fds[0]) as sock, contextlib.ExitStack() as undo:
            try:
                pulse = Pulse()
                dump, dump_into = os.pipe()
                undo.callback(os.close, dump_into)
                os.set_blocking(dump, False)
                os.set_blocking(dump_into, False)
                pid = os.fork()
            except OSError as error:
                return {"error": str(error)}
            if pid == 0:
                with _never_returning():
                    self._sock.close()
                    faulthandler.enable(dump_into)
                    signal.signal(_DUMP_AND_DIE, signal.SIG_DFL)
                    faulthandler.register(_DUMP_AND_DIE, dump_into, chain=True)
                    serve(sock, self._stages, pulse, self._timeout, self._one_by_one)
        os.setpgid(pid, pid)  # The task runs none of the job's code until the runtime has this reply.
        self._children[pid] = _Child(pid, pulse, dump)
        return {"pid": pid}

    def _check(self, child: _Child, elapsed: float) -> None:
        beats = child.pulse.beats()
        child.beats, child.silent_for = beats, child.silent_for + elapsed if beats == child.beats else 0
        if child.silent_for > self._timeout + period(self._timeout):
            # It gets one more timeout to write its stack.
            os.kill(child.pid, signal.SIGKILL if child.hung else _DUMP_AND_DIE)
            child.hung, child.silent_for = True, 0

    def _end(self, pid: int) -> str:
        """Kill a task's processes, and say what became of it."""
        child = self._children.pop(pid)
        # Until the task is waited for, its id cannot become another's. macOS refuses a group of only zombies.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
        os.kill(pid, signal.SIGKILL)  # in case the job's code has left the group
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with open(child.dump, "rb", buffering=0) as dump:
            stacks = (dump.read(1 << 16) or b"").decode(errors="replace")
        doing = child.pulse.doing()
        if child.hung:
            what = f"{doing or 'the Python process'} has not returned within the job's timeout of {self._timeout:g} s"
        else:
            what = f"Python process {pid} {ending(code)}" + (f" in {doing}" if doing else "")
        return "\n".join([what, *_users_frames(stacks)])


def _users_frames(stacks: str) -> list[str]:
    """Return the frames of faulthandler's dump that are above this package's, for each thread that has any."""
    lines = []
    for thread in stacks.split("\n\n"):
        frames = [line for line in thread.splitlines() if line.startswith("  File ")]
        own = [os.path.dirname(__file__) + os.sep in frame for frame in frames]
        if True in own and (depth := own.index(True)):
            lines += ["Stack (most recent call last):", *reversed(frames[:depth])]
    return lines
