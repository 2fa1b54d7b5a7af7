"""Numbers the lines of each key, as the Python job of a chaos run: tally.py JOB OUTPUT SPLITS LINES KEYS."""

import sys
import time
from collections.abc import Iterator
from typing import Any

import coordd

name, output = sys.argv[1:3]
splits, lines, keys = map(int, sys.argv[3:])


def numbers(split: Any) -> Iterator[tuple[int, int]]:
    for line in range(split.position or 0, lines):
        time.sleep(0.005)
        yield int(split.id) * lines + line, line + 1


def tally(number: int, state: Any) -> str:
    state["seen"] = state.get("seen", 0) + 1
    return f"{number} {state['seen']}"


job = coordd.Job(name, parallelism=2, interval=0.2)
job.source(numbers, [str(n) for n in range(splits)]).key_by(lambda n: n % keys).map(tally).write(output)
job.run()
