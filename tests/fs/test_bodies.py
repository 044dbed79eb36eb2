"""A reply's body is received whole, into memory that nothing else is using."""

import asyncio

import numpy as np
import pyarrow as pa
import pytest

from streampca.fs.stores import bodies
from streampca.fs.stores.bodies import receive, release_rooms, room_for

LONG = 2_000_001


def received(data, length, room, piece_bytes=100_000):
    """Receives `data` from a stream that gets it piece by piece, as from a socket."""

    async def send(stream):
        for start in range(0, len(data), piece_bytes):
            stream.feed_data(data[start : start + piece_bytes])
            await asyncio.sleep(0)
        stream.feed_eof()

    async def exchange():
        stream = asyncio.StreamReader()
        body, _ = await asyncio.gather(receive(stream, length, room), send(stream))
        return body

    return asyncio.run(exchange())


def downloaded(data):
    return received(data, len(data), room_for(0, len(data)))


def address(body):
    return np.frombuffer(body, np.uint8).ctypes.data


@pytest.mark.parametrize("is_length_known", [True, False])
@pytest.mark.parametrize("size", [0, 1, 256 << 10, LONG])
def test_a_body_is_what_was_sent_and_cannot_be_changed(size, is_length_known):
    data = np.random.default_rng(size).bytes(size)
    body = received(data, size if is_length_known else None, room_for(7, 7 + size))
    assert bytes(body) == data
    assert body.readonly


@pytest.mark.parametrize("size", [LONG - 1, LONG + 1])
def test_a_body_may_have_another_length_than_was_asked_for(size):
    data = np.random.default_rng(size).bytes(size)
    assert bytes(received(data, size, room_for(0, LONG))) == data


def test_a_short_body_is_refused_and_not_padded():
    with pytest.raises(ConnectionError, match="cut short"):
        received(bytes(LONG - 1), LONG, room_for(0, LONG))


def test_the_memory_of_a_body_that_is_gone_serves_the_next():
    release_rooms()
    first = address(downloaded(b"a" * LONG))
    elsewhere = np.ones(LONG)  # it would take the place of memory that was freed
    second = downloaded(b"b" * (LONG - 5))
    assert address(second) == first != elsewhere.ctypes.data
    assert bytes(second) == b"b" * (LONG - 5)


def test_the_memory_of_a_very_long_body_is_not_held():
    release_rooms()
    downloaded(bytes(20 << 20))
    assert not bodies._spare


@pytest.mark.parametrize(
    "view_of",
    [
        lambda body: body[3:6],
        lambda body: np.frombuffer(body, np.uint8)[3:][:3],
        lambda body: np.ndarray(6, np.uint8, body[3:])[:3],
        lambda body: pa.py_buffer(body).slice(3, 3),
    ],
)
def test_any_view_keeps_a_body_from_being_overwritten(view_of):
    release_rooms()
    view = view_of(downloaded(b"a" * LONG))
    downloaded(b"b" * LONG)
    assert bytes(view) == b"aaa"
