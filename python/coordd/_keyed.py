"""Runs a keyed step. internal/python/keyed.go is the other end.

The state of a key comes from the runtime with the key's first record, and stays here as objects until the runtime
takes all state back, which it does at least before each checkpoint. Meanwhile both sides call the key by its slot,
which is its place in `_states`. So a record costs neither a round trip nor any encoding of state.
"""

from __future__ import annotations

import json
from collections import defaultdict
from itertools import chain
from typing import Any

from . import _calls as calls
from . import _columns as columns
from . import _graph as graph
from ._codec import JSON, SCALARS, check_survives_json
from ._types import State
from ._watch import Watch


class KeyedStep:
    def __init__(self, stage: graph.Keyed, watch: Watch) -> None:
        self._stage, self._watch = stage, watch
        self._async = graph.is_async(stage.step.function)
        self._states: list[State] = []
        self._timers: dict[int, float | None] = {}

    def load(self, keys: bytes, stored: bytes) -> None:
        """Give the next slots to these keys."""
        self._watch.begin(f"decoding the state of {self._stage.name!r}")
        codec = self._stage.state_codec
        values = json.loads(stored) if codec is JSON else [codec.decode(v) if v else {} for v in columns.split(stored)]
        for key, value in zip(columns.decode_keys(keys), values, strict=True):
            state = State(value)
            state.key, state._slot, state._timers = key, len(self._states), self._timers
            self._states.append(state)

    def save(self) -> bytes:
        """Return the state of each slot, and free the slots."""
        self._watch.begin(f"encoding the state of {self._stage.name!r}")
        states, self._states = self._states, []
        codec = self._stage.state_codec
        if codec is not JSON:
            encoded = [codec.encode(dict(state)) if state else b"" for state in states]
            if any(state and not value for state, value in zip(states, encoded, strict=True)):
                raise ValueError(f"codec {codec.name!r} made no bytes of a state that is not empty")
            return columns.join(encoded)
        column = columns.encode(states, JSON)
        names, values = chain.from_iterable(states), chain.from_iterable(map(dict.values, states))
        if not ({str}.issuperset(map(type, names)) and SCALARS.issuperset(map(type, values))):
            for state in states:
                check_survives_json(dict(state), f"the state of key {state.key!r:.80}")
        return column

    def process(self, slots: bytes, column: bytes) -> list[Any]:
        """Call the step's function for each record, and return what it makes."""
        self._watch.begin(f"decoding the records for {self._stage.name!r}")
        records, states = columns.decode(column, self._stage.record_codec), self._states_of(slots)
        step = self._stage.step
        function, each = step.function, self._watch.over(f"{step.kind}({step.name})", records)
        pairs = zip(each, states, strict=True)
        if self._async:
            self._watch.forget_records()
            return calls.output(step.kind, records, self._process_async(pairs))
        if step.kind == "flat_map":
            flat: list[Any] = []
            for record, state in pairs:
                if (result := function(record, state)) is not None:
                    flat += result if type(result) is list else calls.many(result)
            return flat
        results = [function(record, state) for record, state in pairs]
        calls.refuse_coroutines(results)
        return calls.output(step.kind, records, results)

    def fire(self, slots: bytes) -> list[Any]:
        """Call `on_timer` for each slot, unless a record of this batch has since set or cancelled its timer."""
        due = [state for state in self._states_of(slots) if state._slot not in self._timers]
        return self._call_each("on_timer", self._stage.on_timer, due)

    def end(self, slots: bytes) -> list[Any]:
        return self._call_each("on_end", self._stage.on_end, self._states_of(slots))

    def take_timers(self) -> dict[int, float | None]:
        """Return the timers that were set or cancelled since the last call."""
        timers = self._timers.copy()
        self._timers.clear()
        if timers and self._stage.on_timer is None:
            self._watch.begin(f"{self._stage.step.kind}({self._stage.step.name})")
            raise TypeError("the function uses a timer, so its step needs on_timer=...")
        return timers

    def _states_of(self, slots: bytes) -> list[State]:
        return list(map(self._states.__getitem__, memoryview(slots).cast("I")))

    def _call_each(self, role: str, function: graph.Function | None, states: list[State]) -> list[Any]:
        if function is None or not states:
            return []
        each = self._watch.over(f"{role}({graph.name_of(function)})", states)
        self._watch.forget_records()
        if graph.is_async(function):
            return calls.output("flat_map", states, calls.call_async(function, each, self._stage.step.concurrency))
        return calls.output("flat_map", states, (function(state) for state in each))

    def _process_async(self, pairs: zip[tuple[Any, State]]) -> list[Any]:
        import asyncio

        # A lock serves its waiters in their order, which is that of the key's records.
        locks: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        step, watch = self._stage.step, self._watch

        async def call(pair: tuple[Any, State]) -> Any:
            async with locks[pair[1]._slot]:
                watch.beat()
                return await calls.finish(step.function(*pair))

        return calls.concurrently(call, pairs, step.concurrency)
