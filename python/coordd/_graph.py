"""The nodes of a job.

A stage is a source or a keyed step, with the tree of plain steps behind it. One task process runs all of that tree for
a subtask, so records pass along it as objects. They are encoded only at its exits, which are its leaves.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ._codec import Codec
from ._types import Sink, Split

Function = Callable[..., Any]
Plan = dict[str, Any]
"""A part of the job as the runtime reads it. internal/python/plan.go has the fields."""


class Node:
    def __init__(self, name: str) -> None:
        self.name = name
        self.children: list[Node] = []

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.walk()

    def least_batch(self) -> int:
        """How many records this node needs at once to work well."""
        return 1


class Step(Node):
    """A call of a function for each record. `kind` is map, filter or flat_map."""

    def __init__(self, kind: str, function: Function, concurrency: int) -> None:
        super().__init__(name_of(function))
        self.kind, self.function, self.concurrency = kind, function, concurrency

    def least_batch(self) -> int:
        return least_for(self.function, self.concurrency)


class BatchStep(Node):
    def __init__(self, function: Function, size: int, arrow: Any, concurrency: int) -> None:
        super().__init__(name_of(function))
        self.function, self.size, self.arrow, self.concurrency = function, size, arrow, concurrency

    def least_batch(self) -> int:
        return self.size * (self.concurrency if is_async(self.function) else 1)


class Exit(Node):
    def plan(self) -> Plan:
        raise NotImplementedError


class KeyBy(Exit):
    def __init__(self, name: str, key: Function, codec: Codec) -> None:
        super().__init__(name)
        self.key, self.codec = key, codec

    def plan(self) -> Plan:
        return {"name": self.name, "keyed": True}


class Write(Exit):
    def __init__(self, name: str, settings: Plan) -> None:
        super().__init__(name)
        self.settings = settings

    def plan(self) -> Plan:
        return {"name": self.name, "write": self.settings}


class OwnSink(Exit):
    def __init__(self, name: str, sink: Sink[Any]) -> None:
        super().__init__(name)
        self.sink = sink

    def plan(self) -> Plan:
        return {"name": self.name}


class Stage(Node):
    def __init__(self, name: str, parallelism: int, settings: Plan) -> None:
        super().__init__(name)
        self.parallelism, self.settings = parallelism, settings

    def first_batch(self) -> int:
        return max(node.least_batch() for node in self.walk())

    def exits(self) -> list[Exit]:
        return [node for node in self.walk() if isinstance(node, Exit)]

    def plan(self) -> Plan:
        exits = [node.plan() for node in self.exits()]
        return {"name": self.name, "parallelism": self.parallelism, "exits": exits, **self.settings}


class Read(Stage):
    """A source that the runtime reads by its URL."""

    rejects: Write | None = None
    """An exit that the runtime fills itself."""

    def plan(self) -> Plan:
        return {**super().plan(), "first_batch": self.first_batch(), "rejects": self.rejects and self.rejects.plan()}


class OwnSource(Stage):
    read: Function
    splits: Iterable[str | Split] | Function


class Keyed(Stage):
    step: Step
    record_codec: Codec
    state_codec: Codec
    on_timer: Function | None
    on_end: Function | None

    def least_batch(self) -> int:
        return self.step.least_batch()


def name_of(function: Any) -> str:
    """Name a function, a partial one or a callable object for people."""
    function = getattr(function, "func", function)
    return str(getattr(function, "__name__", type(function).__name__))


def is_async(function: Function) -> bool:
    """Tell whether the function is `async def`, with or without `yield`."""
    import inspect

    return any(
        inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f) for f in (function, type(function).__call__)
    )


def least_for(function: Function, concurrency: int) -> int:
    # A batch ends with its slowest call, so it takes several rounds of calls to keep most of them in flight.
    return 4 * concurrency if is_async(function) else 1
