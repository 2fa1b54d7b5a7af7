"""A batch of records as one run of bytes. internal/python/column.go is the other end.

Python encodes or decodes a whole column in one call, which costs far less than a call for each record, and leaves it
to the runtime to cut it into records. The first byte tells the layout:

    [   a JSON array
    L   records with a line feed between them
    S   the number of records and each one's size, in 32 bits, and then the records
"""

from __future__ import annotations

import json
import struct
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

from ._codec import BYTES, JSON, MESSAGE, Codec

_TIGHT = (",", ":")
_internal_json = json.JSONEncoder(separators=_TIGHT, check_circular=False).encode
_published_json = json.JSONEncoder(separators=_TIGHT, check_circular=False, ensure_ascii=False, allow_nan=False).encode

_JSON_FORMATS = ("jsonl", "csv", "tsv", "parquet")
_SIMPLE_KEYS = {str, int, type(None)}


def encode(records: list[Any], codec: Codec) -> bytes:
    if codec is JSON:
        try:
            return _internal_json(records).encode()
        except TypeError as error:
            raise TypeError(f"{error}; convert the value, or name a codec that holds it, as in codec=...") from None
    return join([codec.encode(record) for record in records])


def decode(column: bytes, codec: Codec) -> list[Any]:
    if codec is JSON:
        records: list[Any] = json.loads(column.decode(errors="surrogateescape"))
        return records
    return [codec.decode(record) for record in split(column)]


def encode_keys(keys: list[Any]) -> bytes:
    """A key is stored as its JSON text, so only types are allowed whose equal values have equal texts."""
    if not _SIMPLE_KEYS.issuperset(map(type, keys)):
        for key in keys:
            _check_key(key)
    return _internal_json(keys).encode()


def decode_keys(column: bytes) -> list[Any]:
    return [_as_tuple(key) if type(key) is list else key for key in json.loads(column)]


def _check_key(key: Any) -> None:
    if isinstance(key, tuple):
        for part in key:
            _check_key(part)
    elif not isinstance(key, str | int | None):
        raise TypeError(f"a key is a str, an int, None or a tuple of those, not the {type(key).__name__} {key!r:.80}")


def _as_tuple(key: Any) -> Any:
    return tuple(map(_as_tuple, key)) if type(key) is list else key


def reader(format: str) -> Callable[[bytes], list[Any]]:
    """Return what decodes the columns of a connector."""
    if format == "lines":
        return _decode_lines
    if format in ("csv", "tsv"):
        # The runtime makes a number of each field that looks like one. As text, 1.10 keeps its digits.
        return lambda column: json.loads(column, parse_int=str, parse_float=str)
    codec = JSON if format in _JSON_FORMATS else BYTES if format == "bytes" else MESSAGE
    return lambda column: decode(column, codec)


def writer(format: str) -> Callable[[list[Any]], bytes]:
    """Return what encodes records for a connector."""
    if format == "lines":
        return _encode_lines
    if format in _JSON_FORMATS:
        return lambda records: _published_json(records).encode()
    return lambda records: encode(records, BYTES if format == "bytes" else MESSAGE)


# With surrogateescape, bytes that are not UTF-8 come out as they went in.
def _decode_lines(column: bytes) -> list[str]:
    if column.startswith(b"L"):
        return column[1:].decode(errors="surrogateescape").split("\n")
    return [record.decode(errors="surrogateescape") for record in split(column)]


def _encode_lines(records: list[str]) -> bytes:
    try:
        text = "\n".join(records)
    except TypeError:
        odd = next(record for record in records if not isinstance(record, str))
        advice = 'give write() a format such as "jsonl"'
        raise TypeError(f'format "lines" takes str, not the {type(odd).__name__} {odd!r:.80}; {advice}') from None
    if text.count("\n") == len(records) - 1:
        return b"L" + text.encode(errors="surrogateescape")
    return join([record.encode(errors="surrogateescape") for record in records])


def join(records: list[bytes]) -> bytes:
    return b"".join([b"S", struct.pack(f"<{len(records) + 1}I", len(records), *map(len, records)), *records])


def split(column: bytes) -> list[bytes]:
    (number,) = struct.unpack_from("<I", column, 1)
    ends = accumulate(struct.unpack_from(f"<{number}I", column, 5), initial=5 + 4 * number)
    return [column[start:end] for start, end in pairwise(ends)]
