"""Frames on a socket between Python and the runtime. internal/python/frame.go is the other end.

A frame is its call's id, the number of its parts, each part's size, and then the parts. Numbers have 32 bits, low byte
first. The first part is a JSON object, the head. The others are columns of records.
"""

from __future__ import annotations

import json
import socket
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

MAX_FRAME = 1 << 30

Head = dict[str, Any]


class Frame(NamedTuple):
    id: int
    head: Head
    parts: list[bytes]


def send(sock: socket.socket, call: int, head: Head, parts: Sequence[bytes] = ()) -> None:
    parts = [json.dumps(head).encode(), *parts]
    sizes = [len(part) for part in parts]
    if sum(sizes) > MAX_FRAME:
        raise ValueError(f"a batch has {sum(sizes):,} bytes, and the limit is 1 GiB; make fewer or smaller records")
    sock.sendall(b"".join([struct.pack(f"<{len(parts) + 2}I", call, len(parts), *sizes), *parts]))


def receive(sock: socket.socket) -> Frame:
    """Raise EOFError if the other end is gone. Nothing is read ahead, so `select` tells whether a frame waits."""
    call, number = struct.unpack("<2I", _read(sock, 8))
    head, *parts = [_read(sock, size) for size in struct.unpack(f"<{number}I", _read(sock, 4 * number))]
    return Frame(call, json.loads(head), parts)


def pair() -> tuple[socket.socket, socket.socket]:
    ends = socket.socketpair()
    for end in ends:
        end.setblocking(True)  # whatever socket.setdefaulttimeout was given
    return ends


def _read(sock: socket.socket, size: int) -> bytes:
    chunks = []
    while size:
        try:
            chunk = sock.recv(size, socket.MSG_WAITALL)
        except ConnectionResetError:
            raise EOFError from None
        if not chunk:
            raise EOFError
        chunks.append(chunk)
        size -= len(chunk)
    return b"".join(chunks)
