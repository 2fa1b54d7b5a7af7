"""Keyed state, timers and expiry."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from support import collect, until

import coordd
from coordd.testing import Collect, items


def count(_: Any, state: coordd.State) -> Any:
    state["n"] = state.get("n", 0) + 1
    return state.key, state["n"]


def test_state_survives_a_crash_and_keys_keep_their_type() -> None:
    keys = ["1", 1, None, ("a", (1,)), 'q"\\,]\n', "\udc80é", ""]

    def count_by_repr(record: int, state: coordd.State) -> Any:
        return repr(state.key), count(record, state)[1]

    def build(job: coordd.Job) -> Any:
        return job.source(items(range(21))).key_by(lambda n: keys[n % 7]).map(count_by_repr, parallelism=2)

    assert sorted(collect(build, crash_after=8)) == sorted([repr(key), n] for key in keys for n in (1, 2, 3))


def test_more_keys_than_python_holds_at_once_are_all_counted() -> None:
    keys = 140_000

    def read(_: coordd.Split) -> Iterator[Any]:
        for start in range(0, 2 * keys, 1000):
            yield coordd.Batch(range(start, start + 1000)), start

    def build(job: coordd.Job) -> Any:
        keyed = job.source(read).key_by(lambda n: n % keys)
        return keyed.flat_map(lambda n, state: count(n, state) and None, on_end=lambda state: [state["n"]])

    assert Counter(collect(build, interval=3600)) == {2: keys}


def test_a_named_codec_carries_what_json_cannot() -> None:
    def remember(record: bytes, state: coordd.State) -> int:
        state.setdefault("seen", set()).add(record)
        return len(state["seen"])

    def build(job: coordd.Job) -> Any:
        keyed = job.source(items([b"\0", b"", b"\0", b"\xff"])).key_by(lambda _: 0, codec=coordd.BYTES)
        return keyed.map(remember, codec=coordd.PICKLE)

    assert collect(build, crash_after=2) == [1, 2, 2, 3]


def test_state_is_never_read_with_another_codec_and_its_step_can_be_removed() -> None:
    output = Collect("out")

    def run(codec: coordd.Codec | None, revision: int) -> str:
        def read(split: coordd.Split) -> Iterator[Any]:
            if codec is not None:
                yield "a", 1
                until("a checkpoint", lambda: output.records() and revision == 0)
                raise coordd.Fatal("so that the job does not finish")

        job = coordd.Job("codecs", interval=0.02, revision=revision, allow_unmatched_state=True)
        stream = job.source(read)
        if codec is not None:
            stream.key_by(str).map(count, codec=codec).sink(output)
        return job.run(standalone="state")

    with pytest.raises(coordd.JobFailed, match="does not finish"):
        run(coordd.JSON, 0)
    with pytest.raises(coordd.Refused, match='count state codec is "json" in the job, and "pickle"'):
        run(coordd.PICKLE, 0)
    with pytest.raises(coordd.JobFailed, match='stored with the codec "json", and this revision has "pickle"'):
        run(coordd.PICKLE, 1)
    assert run(None, 2) == "finished"


def test_merged_streams_share_state_and_an_emptied_state_is_gone() -> None:
    def pair_up(record: Any, state: coordd.State) -> Iterator[Any]:
        state[record[0]] = record[1]
        if len(state) == 2:
            yield dict(state)
            state.clear()

    def build(job: coordd.Job) -> Any:
        left = job.source(items([("left", 1), ("left", 2)])).key_by(lambda record: record[1])
        right = job.source(items([("right", 1)])).key_by(lambda record: record[1])
        return left.merge(right).flat_map(pair_up, on_end=lambda state: [{"alone": state.key}])

    assert collect(build) == [{"left": 1, "right": 1}, {"alone": 2}]


def test_async_calls_for_one_key_do_not_overlap() -> None:
    async def slow_count(n: int, state: coordd.State) -> Any:
        before = state.get("n", 0)
        await asyncio.sleep(0.001 * (n % 2))
        state["n"] = before + 1
        return n, before

    records = collect(lambda job: job.source(items(range(90))).key_by(lambda n: n % 3).map(slow_count))
    assert records == [[n, n // 3] for n in range(90)]


def test_timers_survive_a_crash_and_fire_once_at_the_end() -> None:
    def gather(record: str, state: coordd.State) -> None:
        state.setdefault("records", []).append(record)
        if record.endswith("!"):
            state.cancel_timer()
        else:
            state.set_timer(3600)

    def flush(state: coordd.State) -> Iterator[Any]:
        yield state.pop("records")
        state.set_timer(3600)

    def build(job: coordd.Job) -> Any:
        source = job.source(items(["a1", "b1", "c1", "b2", "c!", "d1"]))
        return source.key_by(lambda record: record[0]).flat_map(gather, on_timer=flush)

    assert sorted(collect(build, crash_after=3)) == [["a1"], ["b1", "b2"], ["d1"]]


def test_a_timer_fires_while_the_input_is_idle() -> None:
    def read(_: coordd.Split) -> Iterator[Any]:
        yield "a", 1
        until("the timer", Path("fired").exists)

    def fired(state: coordd.State) -> list[float]:
        Path("fired").touch()
        return [time.time() - state["set at"]]

    def arm(_: str, state: coordd.State) -> None:
        state["set at"] = time.time()
        state.set_timer(0.2)

    (waited,) = collect(lambda job: job.source(read).key_by(str).flat_map(arm, on_timer=fired), interval=3600)
    assert waited >= 0.2


@pytest.mark.parametrize(("expiry", "second"), [(0.1, 1), (3600, 2)])
def test_state_expires(expiry: float, second: int) -> None:
    job, output = coordd.Job("expiry", interval=3600), Collect("out")

    def read(_: coordd.Split) -> Iterator[Any]:
        yield "a", 1
        until("the first record", Path("seen-a").exists)
        yield "b", 2  # When this is seen, the state of "a" has been stored.
        until("the second record", Path("seen-b").exists)
        time.sleep(0.15)
        yield "a", 3

    def seen(record: str, state: coordd.State) -> Any:
        Path(f"seen-{record}").touch()
        return count(record, state)

    job.source(read).key_by(str).map(seen, expiry=expiry).sink(output)
    job.run(standalone="state")
    assert output.records() == [["a", 1], ["b", 1], ["a", second]]


def test_a_key_does_not_expire_while_it_has_a_timer() -> None:
    def read(_: coordd.Split) -> Iterator[Any]:
        for position, key in enumerate(["timed", "cancelled", "cancelled", "last"]):
            yield key, position
            until("the record", Path(f"seen-{position}").exists)
        time.sleep(0.15)

    def arm(key: str, state: coordd.State) -> None:
        if state or key == "last":
            state.cancel_timer()
        else:
            state["kept"] = key
            state.set_timer(3600)
        Path(f"seen-{len(list(Path().glob('seen-*')))}").touch()

    def build(job: coordd.Job) -> Any:
        keyed = job.source(read).key_by(str)
        return keyed.flat_map(arm, expiry=0.1, on_timer=lambda state: [state.pop("kept")], on_end=lambda s: [s.key])

    assert collect(build) == ["timed"]
