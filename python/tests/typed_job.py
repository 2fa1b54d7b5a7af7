"""Not run: mypy checks that a job's types flow from step to step."""

from collections.abc import Iterator

from typing_extensions import assert_type

import coordd


def numbers(split: coordd.Split) -> Iterator[tuple[int, int]]:
    yield 1, 1


def pages(split: coordd.Split) -> Iterator[tuple[coordd.Batch[int], str]]:
    yield coordd.Batch([1]), "next"


async def fetch(n: int) -> str:
    return str(n)


def words(text: str) -> list[str]:
    return text.split()


def count(word: str, state: coordd.State) -> float:
    return 1.0


job = coordd.Job("typed")
assert_type(job.source(pages), coordd.Stream[int])
texts = assert_type(job.source(numbers).filter(bool).map(fetch), coordd.Stream[str])
assert_type(texts.flat_map(words).key_by(len).map(count, expiry=60), coordd.Stream[float])
texts.map(fetch)  # type: ignore[arg-type]
