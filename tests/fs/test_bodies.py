"""A reply's body is received whole, and is held once."""

import asyncio
import tracemalloc

import numpy as np
import pytest

from streampca.fs.stores.bodies import receive


def received(data, length, piece_bytes=100_000):
    """Receives `data` from a stream that gets it piece by piece, as from a socket."""

    async def send(stream):
        for start in range(0, len(data), piece_bytes):
            stream.feed_data(data[start : start + piece_bytes])
            await asyncio.sleep(0)
        stream.feed_eof()

    async def exchange():
        stream = asyncio.StreamReader()
        body, _ = await asyncio.gather(receive(stream, length), send(stream))
        return body

    return asyncio.run(exchange())


@pytest.mark.parametrize("is_length_known", [True, False])
@pytest.mark.parametrize("size", [0, 1, 256 << 10, 5_000_001])
def test_a_body_is_what_was_sent_and_cannot_be_changed(size, is_length_known):
    data = np.random.default_rng(size).bytes(size)
    body = received(data, size if is_length_known else None)
    assert bytes(body) == data
    assert body.readonly


def test_a_short_body_is_refused_and_not_padded():
    with pytest.raises(ConnectionError, match="cut short"):
        received(b"12345", 6)


def test_a_body_is_held_once():
    data = bytes(8 << 20)
    tracemalloc.start()
    try:
        received(data, len(data))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(data) <= peak < 1.25 * len(data)
