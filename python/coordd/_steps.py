"""Puts a batch of records through the steps of a stage, up to its exits."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from . import _calls as calls
from . import _columns as columns
from . import _graph as graph
from ._watch import Watch

MAX_BATCH = 4096
_QUICK, _SLOW = 0.025, 0.1


class Pace:
    """Sizes batches by time: large enough to be cheap, and small enough that no checkpoint waits long for one."""

    def __init__(self, stage: graph.Stage, fixed: int | None = None) -> None:
        self.size = self._least = fixed or stage.first_batch()
        self._most = fixed or max(MAX_BATCH, self._least)
        # A sink's write often costs a round trip, whatever its size, so a slow one is no reason for tiny batches.
        self._least_written = 64 if any(isinstance(node, graph.OwnSink) for node in stage.walk()) else 1

    def observe(self, records: int, in_steps: float, downstream: float = 0) -> None:
        whole = in_steps + downstream
        if in_steps > _SLOW or (whole > _SLOW and self.size > self._least_written):
            self.size = max(self.size // 2, self._least)
        elif records >= self.size and (in_steps if self.size < self._least_written else whole) < _QUICK:
            self.size = min(self.size * 2, self._most)


class Output:
    """What one batch has become at each exit of its stage, in the order of the exits."""

    def __init__(self) -> None:
        self.sizes: list[int] = []
        self.columns: list[bytes] = []
        """For each exit that has records: keys and records before a keyed edge, and records before a connector."""
        self.held: dict[str, list[Any]] = {}
        """The records for each of the user's sinks. They stay here until the runtime says that it is their turn."""


class Steps:
    def __init__(self, stage: graph.Stage, watch: Watch) -> None:
        self._stage, self._watch = stage, watch
        with_functions = (node for node in stage.walk() if isinstance(node, graph.Step | graph.BatchStep))
        self._async = {node for node in with_functions if graph.is_async(node.function)}

    def run(self, records: list[Any]) -> Output:
        output = Output()
        self._pass_on(self._stage, records, output)
        return output

    def _pass_on(self, parent: graph.Node, records: list[Any], output: Output) -> None:
        for node in parent.children:
            if isinstance(node, graph.Step):
                self._pass_on(node, records and self._step(node, records), output)
            elif isinstance(node, graph.BatchStep):
                self._pass_on(node, records and self._batch_step(node, records), output)
            else:
                output.sizes.append(len(records))
                if records:
                    self._leave(node, records, output)

    def _step(self, step: graph.Step, records: list[Any]) -> list[Any]:
        function, each = step.function, self._watch.over(f"{step.kind}({step.name})", records)
        if step in self._async:
            self._watch.forget_records()
            return calls.output(step.kind, records, calls.call_async(function, each, step.concurrency))
        # The builtin map is no quicker, and would take a function's StopIteration for the end of the batch.
        if step.kind == "flat_map":
            flat: list[Any] = []
            for record in each:
                if (result := function(record)) is not None:
                    flat += result if type(result) is list else calls.many(result)
            return flat
        results = [function(record) for record in each]
        calls.refuse_coroutines(results)
        return calls.output(step.kind, records, results)

    def _batch_step(self, step: graph.BatchStep, records: list[Any]) -> list[Any]:
        doing = f"map_batches({step.name})"
        self._watch.begin(doing)
        batches = [records[at : at + step.size] for at in range(0, len(records), step.size)]
        as_records: Callable[[Any], Any] = lambda result: result  # noqa: E731
        if step.arrow is not False:
            from . import _arrow as arrow

            batches, as_records = [arrow.to_batch(batch, step.arrow) for batch in batches], arrow.to_records
        each = self._watch.over(doing, batches)
        self._watch.forget_records()
        if step in self._async:
            results: Iterable[Any] = calls.call_async(step.function, each, step.concurrency)
        else:
            results = (step.function(batch) for batch in each)
        return calls.output("flat_map", records, (as_records(result) for result in results))

    def _leave(self, node: graph.Node, records: list[Any], output: Output) -> None:
        if isinstance(node, graph.KeyBy):
            key, doing = node.key, f"key_by({graph.name_of(node.key)})"
            keys = [key(record) for record in self._watch.over(doing, records)]
            self._watch.begin(doing)
            output.columns += columns.encode_keys(keys), columns.encode(records, node.codec)
        elif isinstance(node, graph.Write):
            self._watch.begin(f"encoding the records for {node.name!r}")
            output.columns.append(columns.writer(node.settings["format"])(records))
        else:
            output.held[node.name] = list(records)
