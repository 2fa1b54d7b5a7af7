"""Seeded random values through each encoding that the package writes by hand."""

import random
import struct
from typing import Any

import pytest

import coordd
from coordd import _columns as columns
from coordd import _wire as wire

ROUNDS = 2000


@pytest.fixture
def rng() -> random.Random:
    return random.Random(1)


def some_bytes(rng: random.Random) -> bytes:
    return bytes(rng.choices(b'\0\n\r"\\,[]LS\x80\xc3\xa9\xff', k=rng.randrange(6)))


def some_text(rng: random.Random) -> str:
    return some_bytes(rng).decode(errors="surrogateescape")


def some_key(rng: random.Random) -> Any:
    kind = rng.randrange(4)
    if kind == 0:
        return tuple(some_key(rng) for _ in range(rng.randrange(3)))
    return [None, some_text(rng), rng.randrange(-(2**70), 2**70)][kind - 1]


def some_message(rng: random.Random) -> coordd.Message:
    def field() -> bytes | None:
        return rng.choice([None, some_bytes(rng)])

    headers = tuple((some_text(rng), field()) for _ in range(rng.randrange(3)))
    return coordd.Message(field(), field(), headers, rng.choice([None, rng.randrange(1, 2**51) / 1e6]))


@pytest.mark.parametrize(("format", "make"), [("lines", some_text), ("bytes", some_bytes), ("messages", some_message)])
def test_records_survive_a_column(rng: random.Random, format: str, make: Any) -> None:
    for _ in range(ROUNDS):
        records = [make(rng) for _ in range(rng.randrange(4))]
        assert columns.reader(format)(columns.writer(format)(records)) == records


def test_keys_survive_a_column(rng: random.Random) -> None:
    for _ in range(ROUNDS):
        keys = [some_key(rng) for _ in range(rng.randrange(4))]
        assert columns.decode_keys(columns.encode_keys(keys)) == keys


def test_a_message_that_is_cut_short_is_refused_or_ends_with_a_whole_header(rng: random.Random) -> None:
    for _ in range(ROUNDS):
        message = some_message(rng)
        data = coordd.MESSAGE.encode(message)
        try:
            got = coordd.MESSAGE.decode(data[: rng.randrange(len(data))])
        except (ValueError, struct.error):
            continue
        assert got == message._replace(headers=message.headers[: len(got.headers)])


def test_a_stream_cut_anywhere_gives_its_whole_frames_and_then_its_end(rng: random.Random) -> None:
    for _ in range(ROUNDS // 10):
        parts = [some_bytes(rng) for _ in range(rng.randrange(4))]
        frame = wire.Frame(rng.randrange(2**32), {"op": some_text(rng)}, parts)
        sender, receiver = wire.pair()
        with sender, receiver:
            wire.send(sender, *frame)
            data = receiver.recv(1 << 16)
            sender.sendall(data + data[: rng.randrange(len(data))])
            sender.close()
            assert wire.receive(receiver) == frame
            with pytest.raises(EOFError):
                wire.receive(receiver)
