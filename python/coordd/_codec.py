"""How one record or one key's state becomes bytes."""

from __future__ import annotations

import json
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Codec(NamedTuple):
    """Turns values into bytes and back. State outlives code, so `decode` must read what earlier revisions wrote.

    The name is stored with the state, which a codec of another name may then not read.
    """

    name: str
    encode: Callable[[Any], bytes]
    decode: Callable[[bytes], Any]


class Message(NamedTuple):
    """A record of Kafka or another system with all its parts. A value of None is a tombstone."""

    key: bytes | None = None
    value: bytes | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()
    time: float | None = None
    """Seconds since 1970."""


# A message is its time in microseconds or 0, and then fields: the key, the value, and each header's name and value.
# A field is its size, or -1 for None, and then its bytes. internal/python/message.go is the other end.
_TIME = struct.Struct("<q")
_SIZE = struct.Struct("<i")


def _encode_message(message: Message) -> bytes:
    if not isinstance(message, Message):
        raise TypeError(f"expected a coordd.Message, not {type(message).__name__}")
    fields = [message.key, message.value]
    for name, value in message.headers:
        fields += name.encode(errors="surrogateescape"), value
    parts = [_TIME.pack(round((message.time or 0) * 1e6))]
    for field in fields:
        if field is not None and not isinstance(field, bytes):
            raise TypeError(f"a Message's key and values are bytes or None, not {type(field).__name__}")
        parts += _SIZE.pack(-1 if field is None else len(field)), field or b""
    return b"".join(parts)


def _decode_message(data: bytes) -> Message:
    fields: list[Any] = []
    at = _TIME.size
    while at < len(data):
        (size,) = _SIZE.unpack_from(data, at)
        at += _SIZE.size
        fields.append(None if size < 0 else data[at : at + size])
        at += max(size, 0)
    if at > len(data) or len(fields) < 2:
        raise ValueError("the bytes are not a whole Message")
    names = [name.decode(errors="surrogateescape") for name in fields[2::2]]
    (micros,) = _TIME.unpack_from(data)
    return Message(fields[0], fields[1], tuple(zip(names, fields[3::2], strict=True)), micros / 1e6 or None)


def _encode_bytes(value: bytes) -> bytes:
    if not isinstance(value, bytes):
        raise TypeError(f"expected bytes, not {type(value).__name__}")
    return value


def _pickle(value: Any) -> bytes:
    import pickle

    return pickle.dumps(value, protocol=5)


def _unpickle(data: bytes) -> Any:
    import pickle

    return pickle.loads(data)


JSON = Codec("json", lambda value: json.dumps(value).encode(), json.loads)
"""The default. A tuple comes back as a list."""
BYTES = Codec("bytes", _encode_bytes, bytes)
"""For records that are bytes."""
MESSAGE = Codec("message", _encode_message, _decode_message)
"""For records that are a `Message`."""
PICKLE = Codec("pickle", _pickle, _unpickle)
"""For any object. Whoever can write the job's checkpoints or reach its edges can then run code in its workers."""


SCALARS = {str, int, float, bool, type(None)}


def exact_json(value: Any, what: str) -> bytes:
    """Encode a value that must come back just as it is."""
    text = json.dumps(value).encode()
    check_survives_json(value, what)
    return text


def check_survives_json(value: Any, what: str) -> None:
    """Refuse what JSON would change, since the job would then behave one way before a checkpoint and another after.

    Types are compared exactly: a Counter equals the dict that it would come back as, but does not behave like it.
    """
    advice = "which JSON would not give back as it is; use only dict with str keys, list, str, numbers, bool and None"
    if type(value) is dict:
        for name in value:
            if type(name) is not str:
                raise TypeError(f"{what} holds the dict key {name!r:.80}, {advice}")
        value = value.values()
    elif type(value) in SCALARS:
        return
    elif type(value) is not list:
        raise TypeError(f"{what} holds the {type(value).__name__} {value!r:.80}, {advice}")
    for item in value:
        if type(item) not in SCALARS:
            check_survives_json(item, what)
