"""Calls of the user's functions for a batch of records, whether they are plain or `async def`."""

from __future__ import annotations

import functools
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ._codec import Message
from ._graph import Function

if TYPE_CHECKING:
    import asyncio


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    """One loop serves all batches, so that a client which a function keeps stays usable."""
    import asyncio

    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop


def result_of(returned: Any) -> Any:
    """Wait for what a function has returned, if that is async."""
    if isinstance(returned, Awaitable | AsyncIterable):
        return _loop().run_until_complete(finish(returned))
    return returned


async def finish(returned: Any) -> Any:
    if isinstance(returned, AsyncIterable):
        return [record async for record in returned]
    return await returned


def concurrently(call: Callable[[Any], Awaitable[Any]], items: Iterator[Any], concurrency: int) -> list[Any]:
    """Return the results in the order of the items. The first exception cancels the other calls."""
    import asyncio

    results: dict[int, Any] = {}
    numbered = enumerate(items)

    async def take_turns() -> None:
        for index, item in numbered:
            results[index] = await call(item)

    tasks = [_loop().create_task(take_turns()) for _ in range(concurrency)]
    try:
        _loop().run_until_complete(asyncio.gather(*tasks))
    finally:
        for task in tasks:
            task.cancel()
    return [results[index] for index in range(len(results))]


def call_async(function: Function, items: Iterator[Any], concurrency: int) -> list[Any]:
    return concurrently(lambda item: finish(function(item)), items, concurrency)


def output(kind: str, records: list[Any], results: Iterable[Any]) -> list[Any]:
    """Turn the results of a step's function into the step's records."""
    if kind == "map":
        return list(results)
    if kind == "filter":
        return [record for record, keep in zip(records, results, strict=True) if keep]
    flat: list[Any] = []
    for result in results:
        if result is not None:
            flat += result if type(result) is list else many(result)
    return flat


def many(result: Any) -> Any:
    """Refuse one record in place of several. It would be iterated into its keys, letters or columns."""
    if _is_one_record(type(result)):  # type: ignore[arg-type]
        kind = type(result).__name__
        raise TypeError(f"the function returned one {kind}; yield its records, or return a list of them")
    return result


@functools.cache
def _is_one_record(kind: type) -> bool:
    # The tables of pandas, Polars and Arrow all have columns.
    return issubclass(kind, str | bytes | bytearray | Mapping | Message) or hasattr(kind, "columns")


def refuse_coroutines(results: list[Any]) -> None:
    """Catch a plain function that returns a coroutine. A filter would take that for true."""
    if results and isinstance(results[0], Awaitable):
        raise TypeError("the function returned an awaitable; declare it with `async def`, and await that")
