"""How a user declares a job."""

from __future__ import annotations

import os
import re
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Sequence
from typing import Any, Generic, Literal, TypeVar, overload

from . import _graph as graph
from ._codec import JSON, Codec
from ._types import MAX_SECONDS, Batch, Sink, Split, State
from ._worker import Outcome, Worker

T = TypeVar("T")
U = TypeVar("U")

Path = str | os.PathLike[str]
Many = Iterable[U] | AsyncIterable[U] | Awaitable[Iterable[U] | None] | None
"""What a function gives that makes any number of records."""
Reads = Callable[[Split], Iterable[tuple[T, Any]] | AsyncIterable[tuple[T, Any]]]
Splits = Iterable[str | Split] | Callable[[], Iterable[str | Split] | Awaitable[Iterable[str | Split]]]
ReadFormat = Literal["lines", "bytes", "jsonl", "csv", "tsv", "parquet", "files", "messages"]
WriteFormat = Literal["lines", "bytes", "jsonl", "csv", "tsv", "parquet", "messages"]

CONCURRENCY = 16


class Job:
    """A graph of sources, steps and sinks. All workers of one revision must declare the same.

    Times are in seconds.

    Args:
        name: Up to 128 letters, digits, '.', '_' and '-'.
        parallelism: The first number of subtasks of each source and keyed step. Each subtask is a process.
        interval: The time between checkpoints, and so between commits of output.
        revision: A worker with a higher one takes the job over.
        timeout: A call of the job's code that takes longer fails its task. A source may wait as long as it likes.
        max_failures: How many failures of its code the job survives. None means 3 under `standalone`, and no
            limit on a cluster.
        key_groups: The highest parallelism that the job can ever have.
        from_savepoint: Where to start, if this worker creates the job.
        allow_unmatched_state: Drop the state of operators that the job no longer has.
    """

    def __init__(
        self,
        name: str,
        *,
        parallelism: int = 1,
        interval: float = 1,
        revision: int = 0,
        timeout: float = 300,
        max_failures: int | None = None,
        key_groups: int = 128,
        from_savepoint: Path | None = None,
        allow_unmatched_state: bool = False,
    ) -> None:
        self.name = name
        self._parallelism = _positive("parallelism", parallelism)
        self._timeout = _seconds("timeout", timeout)
        self._stages: list[graph.Stage] = []
        self._names: set[str] = set()
        self._settings: graph.Plan = {
            "name": name,
            "interval": _seconds("interval", interval),
            "revision": revision,
            "max_failures": max_failures,
            "key_groups": _positive("key_groups", key_groups),
            "from_savepoint": _path(from_savepoint),
            "allow_unmatched_state": allow_unmatched_state,
        }

    def read(
        self,
        url: Path,
        format: ReadFormat | None = None,
        *,
        name: str | None = None,
        parallelism: int | None = None,
        rejects: Path | None = None,
        glob: str = "",
        exclude: Sequence[str] = (),
        header: bool = True,
        separator: str = "",
        skip_lines: int = 0,
        encoding: str = "",
        in_order: bool = False,
        follow: bool = False,
        watch: Path | None = None,
    ) -> Stream[Any]:
        """Read files, or a system at an s3://, kafka:// or postgres:// URL.

        The format is jsonl for PostgreSQL, and otherwise lines. A record that cannot be read fails the job, unless
        `rejects` names a directory to list it in. The arguments from `glob` on are for files. `watch` keeps taking
        new files, and names a directory for the list of those that are taken.
        """
        files = {
            "Glob": glob,
            "Exclude": _strings(exclude),
            "NoHeader": not header,
            "Separator": separator,
            "SkipLines": skip_lines,
            "Encoding": encoding,
            "InOrder": in_order,
            "Follow": follow,
            "WatchState": _path(watch),
        }
        settings = _connector(url, format, files)
        stage = graph.Read(self._claim(name, "read"), self._subtasks(parallelism), {"read": settings})
        if rejects is not None:
            stage.rejects = graph.Write(self._claim(None, f"{stage.name}-rejects"), _connector(rejects, "jsonl", {}))
        return self._start(stage)

    @overload
    def source(self, read: Reads[Batch[T]], splits: Splits = ..., **options: Any) -> Stream[T]: ...
    @overload
    def source(self, read: Reads[T], splits: Splits = ..., **options: Any) -> Stream[T]: ...
    def source(  # type: ignore[misc]
        self,
        read: graph.Function,
        splits: Splits = ("all",),
        *,
        every: float | None = None,
        name: str | None = None,
        parallelism: int | None = None,
    ) -> Stream[Any]:
        """Read from a generator, which is called for each split and starts at `split.position`.

        It yields pairs: a record or a `Batch` of them, and the position from which to go on after that. A position is
        any plain JSON value. `splits` may be a function, which is called once or `every` so many seconds.
        """
        settings = {"every": 0 if every is None else _seconds("every", every)}
        stage = graph.OwnSource(self._claim(name, _default_name(read, "source")), self._subtasks(parallelism), settings)
        stage.read, stage.splits = _function(read), splits if callable(splits) else _strings(splits)
        return self._start(stage)

    def run(self, *, standalone: Path | None = None, listen: str | None = None, addr: str | None = None) -> Outcome:
        """Be a worker of the job until that is over, and create the job if there is none.

        Args:
            standalone: Run with no cluster, and keep the job in this directory. Run again to go on.
            listen: Under `standalone`, a HOST:PORT on loopback for the dashboard and the command line.
            addr: Nodes of the cluster, separated by commas, in place of COORDD_ADDR.

        Returns:
            "finished", "left" after Ctrl-C or SIGTERM, or "stopped" if a standalone job was stopped.

        Raises:
            JobFailed, Refused, or another Error.
        """
        if listen is not None and not re.fullmatch(r"(127(\.\d+){3}|localhost|\[::1\]):\d+", listen):
            raise ValueError(f'listen is {listen!r}; use a loopback address such as "127.0.0.1:7400", or run a cluster')
        with self._worker(standalone=_path(standalone), listen=listen, addr=addr) as worker:
            return worker.wait()

    def _worker(self, **settings: Any) -> Worker:
        if not self._stages:
            raise ValueError(f"job {self.name!r} has no source; add one with read() or source()")
        plan = {**self._settings, **settings, "stages": [stage.plan() for stage in self._stages]}
        return Worker(plan, self._stages, self._timeout)

    def _start(self, stage: graph.Stage) -> Stream[Any]:
        self._stages.append(stage)
        return Stream(self, stage, stage)

    def _subtasks(self, parallelism: int | None) -> int:
        return self._parallelism if parallelism is None else _positive("parallelism", parallelism)

    def _claim(self, name: str | None, default: str) -> str:
        """Return an operator's name. A default that is taken gets a number."""
        if name in self._names:
            raise ValueError(f"two operators are named {name!r}")
        number = 1
        while name is None or name in self._names:
            name = default if number == 1 else f"{default}-{number}"
            number += 1
        self._names.add(name)
        return name


class Stream(Generic[T]):
    """Records in order. Use a stream twice, and both readers get every record, as the same objects.

    A function may be `async def`. Up to `concurrency` calls of it are then in flight, and the order is kept.
    """

    def __init__(self, job: Job, stage: graph.Stage, node: graph.Node) -> None:
        self._job, self._stage, self._node = job, stage, node

    @overload
    def map(self, function: Callable[[T], Awaitable[U]], *, concurrency: int = ...) -> Stream[U]: ...
    @overload
    def map(self, function: Callable[[T], U], *, concurrency: int = ...) -> Stream[U]: ...
    def map(self, function: graph.Function, *, concurrency: int = CONCURRENCY) -> Stream[Any]:
        """Replace each record with the function's result."""
        return self._then(_step("map", function, concurrency))

    def filter(self, function: Callable[[T], object], *, concurrency: int = CONCURRENCY) -> Stream[T]:
        """Keep the records for which the function's result is true."""
        return self._then(_step("filter", function, concurrency))

    def flat_map(self, function: Callable[[T], Many[U]], *, concurrency: int = CONCURRENCY) -> Stream[U]:
        """Replace each record with those that the function returns or yields."""
        return self._then(_step("flat_map", function, concurrency))

    def map_batches(
        self, function: Callable[[Any], Many[U]], *, size: int = 512, arrow: Any = False, concurrency: int = CONCURRENCY
    ) -> Stream[U]:
        """Replace each list of up to `size` records with those that the function returns or yields.

        With `arrow`, which is True or a pyarrow.Schema, the records must be dicts. The function then gets a
        pyarrow.RecordBatch, and may return one, or a Table.
        """
        if arrow is not False:
            from importlib.util import find_spec

            if find_spec("pyarrow") is None:
                raise ModuleNotFoundError("map_batches(arrow=...) needs pyarrow: pip install pyarrow", name="pyarrow")
        size, concurrency = _positive("size", size), _positive("concurrency", concurrency)
        return self._then(graph.BatchStep(_function(function), size, arrow, concurrency))

    def key_by(self, key: Callable[[T], Any], *, codec: Codec = JSON) -> KeyedStream[T]:
        """Send each record to the subtask that owns its key: a str, an int, None or a tuple of those.

        The codec carries the records there.
        """
        edge = graph.KeyBy(self._job._claim(None, f"{self._stage.name}-keys"), _function(key), _codec(codec))
        self._then(edge)
        return KeyedStream(self._job, [edge])

    def write(
        self,
        url: Path,
        format: WriteFormat | None = None,
        *,
        name: str | None = None,
        schema: str = "",
        compress: Literal["", "gzip", "zstd", "xz"] = "",
        partition_by: Sequence[str] = (),
        roll_size: int = 0,
        roll_time: float = 0,
        rejects: Path | None = None,
        assume_committed: bool = False,
    ) -> None:
        """Write to a directory, or to a system at an s3://, kafka://, postgres:// or iceberg:// URL, exactly once.

        The format is jsonl for PostgreSQL and Iceberg, and otherwise lines. The arguments from `schema` on are for
        files. Parquet needs a `schema`, such as "id int64 not null, name string".
        """
        if (format == "parquet") != bool(schema):
            raise ValueError('format="parquet" and a schema, such as "id int64, name string", go together')
        files = {
            "ParquetSchema": schema,
            "Compress": compress,
            "PartitionBy": _strings(partition_by),
            "RollSize": roll_size,
            "RollTime": round(roll_time * 1e9),
            "Rejects": _path(rejects),
            "AssumeCommitted": assume_committed,
        }
        self._then(graph.Write(self._job._claim(name, "write"), _connector(url, format, files)))

    def sink(self, sink: Sink[T], *, name: str | None = None) -> None:
        """Write to a `Sink` of your own."""
        if not isinstance(sink, Sink):
            raise TypeError(f"sink() takes an object of a subclass of coordd.Sink, not {sink!r}; a URL goes to write()")
        self._then(graph.OwnSink(self._job._claim(name, _default_name(sink, "sink")), sink))

    def _then(self, node: graph.Node) -> Stream[Any]:
        self._node.children.append(node)
        return Stream(self._job, self._stage, node)


class KeyedStream(Generic[T]):
    """Records by key. Each step's function also gets the key's `State`. The options of `flat_map` hold for all three.

    Calls of an `async def` function overlap only if their keys differ.
    """

    def __init__(self, job: Job, edges: list[graph.KeyBy]) -> None:
        self._job, self._edges = job, edges

    def merge(self, other: KeyedStream[U]) -> KeyedStream[T | U]:
        """Join two streams, so that their records share each key's state."""
        if other._job is not self._job or other._edges[0].codec != self._edges[0].codec:
            raise ValueError("streams that merge need the same job and the same codec")
        return KeyedStream(self._job, self._edges + other._edges)

    @overload
    def map(self, function: Callable[[T, State], Awaitable[U]], **options: Any) -> Stream[U]: ...
    @overload
    def map(self, function: Callable[[T, State], U], **options: Any) -> Stream[U]: ...
    def map(self, function: graph.Function, **options: Any) -> Stream[Any]:
        """Replace each record with the function's result."""
        return self._step("map", function, **options)

    def filter(self, function: Callable[[T, State], object], **options: Any) -> Stream[T]:
        """Keep the records for which the function's result is true."""
        return self._step("filter", function, **options)

    def flat_map(self, function: Callable[[T, State], Many[U]], **options: Any) -> Stream[U]:
        """Replace each record with those that the function returns or yields.

        Options:
            on_timer: Called with the state of a key whose timer is due. It returns or yields records.
            on_end: The same, for each key that has state when the input is finished.
            expiry: A key's state is dropped when it has had no record or timer for so many seconds, but never
                while its timer is pending.
            codec: Stores each key's state, which it gets as a dict. The default is JSON.
            name: State is matched by it. The default is the function's name.
            parallelism, concurrency: As elsewhere.
        """
        return self._step("flat_map", function, **options)

    def _step(
        self,
        kind: str,
        function: graph.Function,
        *,
        on_timer: graph.Function | None = None,
        on_end: graph.Function | None = None,
        expiry: float | None = None,
        codec: Codec = JSON,
        name: str | None = None,
        parallelism: int | None = None,
        concurrency: int = CONCURRENCY,
    ) -> Stream[Any]:
        settings = {
            "inputs": [edge.name for edge in self._edges],
            "record_codec": self._edges[0].codec.name,
            "state_codec": _codec(codec).name,
            "expiry": 0 if expiry is None else _seconds("expiry", expiry),
            "timers": on_timer is not None,
            "ends": on_end is not None,
        }
        job = self._job
        name = job._claim(name, _default_name(function, "keyed"))
        stage = graph.Keyed(name, job._subtasks(parallelism), {"keyed": settings})
        stage.step, stage.on_timer, stage.on_end = _step(kind, function, concurrency), on_timer, on_end
        stage.record_codec, stage.state_codec = self._edges[0].codec, codec
        return job._start(stage)


def _step(kind: str, function: graph.Function, concurrency: int) -> graph.Step:
    return graph.Step(kind, _function(function), _positive("concurrency", concurrency))


def _connector(url: Path, format: str | None, files: dict[str, Any]) -> graph.Plan:
    url = os.fspath(url)
    takes_json = url.lower().startswith(("postgres://", "postgresql://", "iceberg://"))
    given = {option: value for option, value in files.items() if value}
    return {"url": url, "format": format or ("jsonl" if takes_json else "lines"), "files": given or None}


def _default_name(function: object, otherwise: str) -> str:
    name = graph.name_of(function).strip("_")
    return name if re.fullmatch(r"[A-Za-z0-9_]{1,100}", name) else otherwise


def _function(function: graph.Function) -> graph.Function:
    if not callable(function):
        raise TypeError(f"expected a function, not {function!r}")
    return function


def _codec(codec: Codec) -> Codec:
    if not isinstance(codec, Codec):
        raise TypeError(f"expected a coordd.Codec, such as coordd.PICKLE, not {codec!r}")
    if codec.name == JSON.name and codec is not JSON:
        raise ValueError('the name "json" is that of coordd.JSON; give your codec another')
    return codec


def _strings(values: Iterable[T]) -> list[Any]:
    """Take one string for a list of one, and not for a list of letters."""
    return [values] if isinstance(values, str) else list(values)


def _path(path: Path | None) -> str | None:
    if path == "":
        raise ValueError("a path is empty")
    return None if path is None else os.fspath(path)


def _positive(name: str, n: int) -> int:
    if not isinstance(n, int) or n < 1:
        raise ValueError(f"{name} is {n!r}; it must be a whole number of at least 1")
    return n


def _seconds(name: str, seconds: float) -> float:
    if not isinstance(seconds, int | float) or not 0 < seconds <= MAX_SECONDS:
        raise ValueError(f"{name} is {seconds!r}; it must be a number of seconds above 0 and up to 100 years")
    return seconds
