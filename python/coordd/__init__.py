"""Jobs in Python with exactly-once output, on a coordd cluster or with none.

Start reading at `Job`. docs/python.md is the manual.

This package runs only the user's code. Sessions, barriers, edges, state files and connectors are the work of the
`coordd` binary, called the runtime here, which `Job.run` starts.

    _job, _graph    what the user declares, and the plan that the runtime gets of it
    _worker         starts the runtime and the spawner, and waits for the outcome
    _spawner        forks a task process for each subtask, and ends those that hang
    _task           a task process, which answers the runtime's calls with _steps, _reader and _keyed
    _wire, _columns how calls and batches of records cross the socket
"""

from ._codec import BYTES, JSON, MESSAGE, PICKLE, Codec, Message
from ._errors import Error, Fatal, JobFailed, Passing, Refused
from ._job import Job, KeyedStream, Stream
from ._types import Batch, Commit, Sink, Split, State, Task, count
from .client import Client

__all__ = [
    "BYTES",
    "JSON",
    "MESSAGE",
    "PICKLE",
    "Batch",
    "Client",
    "Codec",
    "Commit",
    "Error",
    "Fatal",
    "Job",
    "JobFailed",
    "KeyedStream",
    "Message",
    "Passing",
    "Refused",
    "Sink",
    "Split",
    "State",
    "Stream",
    "Task",
    "count",
]
