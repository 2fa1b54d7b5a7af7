"""Steers the jobs of a cluster.

Each call runs the `coordd` command that came with this package, so it follows the leader, takes effect once and
handles TLS just as the command line does.
"""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import Any, Literal, NamedTuple

from ._binary import binary
from ._errors import Error

__all__ = ["Checkpoint", "Client", "JobSummary"]

Path = str | os.PathLike[str]
JobState = Literal["waiting", "running", "restoring", "stopping", "stopped", "finished", "failed"]


class JobSummary(NamedTuple):
    name: str
    state: JobState
    revision: int
    workers: int
    last_checkpoint: int
    """0 before the first."""


class Checkpoint(NamedTuple):
    id: int
    triggered_at: datetime
    seconds: float
    size_bytes: int


class Client:
    """Every method raises `coordd.Error` if the cluster refuses or cannot be reached.

    Args:
        addr: Any nodes, separated by commas. The default is COORDD_ADDR, or else 127.0.0.1:7400.
        tls_dir: Holds ca.crt, tls.crt and tls.key. The default is COORDD_TLS_DIR.
        timeout: The seconds that one call may take. The default depends on the call, as on the command line.
    """

    def __init__(self, addr: str | None = None, *, tls_dir: Path | None = None, timeout: float | None = None) -> None:
        self._flags = _flags(addr=addr, tls_dir=tls_dir, timeout=None if timeout is None else f"{timeout:f}s")

    def jobs(self) -> list[JobSummary]:
        return [_summary(job) for job in self._call("job list")]

    def show(self, job: str) -> dict[str, Any]:
        """Return all that `coordd job show --json` has: tasks, workers, counters, failures and more."""
        shown: dict[str, Any] = self._call("job show", job)
        return shown

    def wait(self, job: str, state: JobState = "finished") -> JobSummary:
        """Return when the job is in that state, or raise if it comes to rest in another."""
        return _summary(self._call("job wait", job, state=state))

    def stop(self, job: str, *, savepoint: Path | None = None) -> None:
        """Stop at a checkpoint, with the output up to there committed."""
        self._call("job stop", job, savepoint=savepoint)

    def resume(self, job: str) -> None:
        self._call("job resume", job)

    def rescale(self, job: str, parallelism: dict[str, int]) -> None:
        """Change the parallelism of the operators that are named."""
        self._call("job rescale", job, *(f"{operator}={n}" for operator, n in parallelism.items()))

    def restart_task(self, job: str, operator: str, subtask: int) -> None:
        self._call("job restart-task", job, operator, str(subtask))

    def delete(self, job: str, *, force: bool = False) -> None:
        """Delete a job and its checkpoints. One that is not at rest needs `force`."""
        self._call("job delete", job, force="true" if force else None)

    def savepoint(self, job: str, url: Path) -> int:
        """Write a savepoint to a new or empty place, and return the id of its checkpoint."""
        checkpoint: int = self._call("savepoint create", job, os.fspath(url))["checkpoint"]
        return checkpoint

    def checkpoint(self, job: str) -> Checkpoint:
        """Take a checkpoint now, and return when it is complete."""
        return _checkpoint(self._call("checkpoint trigger", job))

    def checkpoints(self, job: str) -> list[Checkpoint]:
        """Return the retained checkpoints, oldest first."""
        return [_checkpoint(found) for found in self._call("checkpoint list", job)]

    def watch_checkpoints(self, job: str) -> Iterator[Checkpoint]:
        """Yield each checkpoint that completes, through leader changes, until the job is at rest or the timeout."""
        command = self._command("checkpoint watch", job)
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            assert process.stdout is not None and process.stderr is not None
            try:
                for line in process.stdout:
                    yield _checkpoint(json.loads(line))
                _check(process.stderr.read(), process.wait())
            finally:
                process.kill()

    def cluster_status(self) -> dict[str, Any]:
        """Return all that `coordd cluster status --json` has."""
        status: dict[str, Any] = self._call("cluster status")
        return status

    def _command(self, words: str, *args: str, **flags: Path | None) -> list[str]:
        return [binary(), *words.split(), "--json", *self._flags, *_flags(**flags), "--", *args]

    def _call(self, words: str, *args: str, **flags: Path | None) -> Any:
        done = subprocess.run(self._command(words, *args, **flags), capture_output=True)
        _check(done.stderr, done.returncode)
        return json.loads(done.stdout)


def _flags(**values: Path | None) -> list[str]:
    return [f"--{name.replace('_', '-')}={os.fspath(value)}" for name, value in values.items() if value is not None]


def _check(stderr: bytes, code: int) -> None:
    if code != 0:
        raise Error(stderr.decode(errors="replace").strip().removeprefix("coordd: ") or f"coordd exited with {code}")


def _summary(job: dict[str, Any]) -> JobSummary:
    return JobSummary(job["name"], job["state"], job["revision"], job["workerCount"], job["lastCheckpoint"])


def _checkpoint(found: dict[str, Any]) -> Checkpoint:
    # Go leaves out a fraction's last zeros, which Python 3.10's fromisoformat does not take.
    whole, _, fraction = found["triggeredAt"].removesuffix("Z").partition(".")
    at = datetime.fromisoformat(f"{whole}.{fraction:0<6.6}").replace(tzinfo=timezone.utc)
    return Checkpoint(found["id"], at, found["durationMs"] / 1000, found["sizeBytes"])
