"""A savepoint of each format still starts its job. Never change one of a released format.

To write the next: python python/tests/test_stored.py python/tests/testdata/savepoint-vN
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from support import PATIENCE

import coordd
import coordd.testing

KEYS = ["1", 1, None, ("a", (1,)), 'q"\\\n', "\udc80é"]
STORED, TOTAL = 30, 60
CENTURY = 100 * 365 * 86400


class Output(coordd.Sink[Any]):
    """Carries its records in the committable, and commits them to a file. Without one, commits stay unconfirmed."""

    def __init__(self, file: Path | None) -> None:
        self.file, self.records = file, []

    def write(self, records: list[Any]) -> None:
        self.records += records

    def prepare(self, checkpoint: int) -> Any:
        records, self.records = self.records, []
        return records or None

    def commit(self, commit: coordd.Commit) -> None:
        if self.file is None:
            raise OSError("left unconfirmed")
        with self.file.open("a") as file:
            file.writelines(json.dumps(record) + "\n" for item in commit.items for record in item)


def declare(output: Path | None, **settings: Any) -> coordd.Job:
    writing = output is None

    def numbers(split: coordd.Split) -> Iterator[Any]:
        start = 0 if writing else split.position["next"]
        for n in range(start, TOTAL):
            yield n, {"next": n + 1}

    def add(n: int, state: coordd.State) -> Any:
        state["sum"] = state.get("sum", 0) + n
        if writing and n == 0:
            state.set_timer(CENTURY)
        return f"saw {n}"

    def remember(n: int, state: coordd.State) -> None:
        state.setdefault("seen", set()).add(n)

    job = coordd.Job("stored", **settings)
    source = job.source(numbers)
    source.key_by(lambda n: KEYS[n % len(KEYS)]).map(
        add,
        expiry=CENTURY,
        on_timer=lambda state: [f"timer {state.key!a}"],
        on_end=lambda state: [f"sum {state.key!a} {state['sum']}"],
    ).sink(Output(output), name="sums")
    source.key_by(lambda _: 0).flat_map(
        remember, codec=coordd.PICKLE, on_end=lambda state: [f"seen {len(state['seen'])}"]
    ).sink(Output(output), name="seen")
    return job


@pytest.mark.parametrize("version", [2])
def test_a_stored_job_finishes_exactly(version: int) -> None:
    output = Path("output").resolve()
    savepoint = Path(__file__).parent / "testdata" / f"savepoint-v{version}"
    coordd.testing.run(declare(output, from_savepoint=savepoint, parallelism=2))
    sums = [f"sum {key!a} {sum(range(i, TOTAL, len(KEYS)))}" for i, key in enumerate(KEYS)]
    want = [*(f"saw {n}" for n in range(TOTAL)), *sums, "timer '1'", f"seen {TOTAL}"]
    assert sorted(map(json.loads, output.read_text().splitlines())) == sorted(want)


def write_savepoint(url: Path) -> None:
    with (
        tempfile.TemporaryDirectory() as directory,
        declare(None)._worker(standalone=directory, hold=True, listen="127.0.0.1:0") as worker,
    ):

        def until(kind: str) -> Any:
            while kind not in (event := worker.next_event(PATIENCE)):
                pass
            return event[kind]

        client = coordd.Client(until("listening"), tls_dir="", timeout=PATIENCE)
        until("holding")
        worker.allow(STORED)
        until("holding")
        client.savepoint("stored", url)


if __name__ == "__main__":
    write_savepoint(Path(sys.argv[1]).resolve())
