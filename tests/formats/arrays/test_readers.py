"""Our own readers give what the libraries give, for any box of any layout."""

import threading
from dataclasses import replace

import h5py
import hdf5plugin
import numpy as np
import pytest
import zarr
from zarr.codecs import BytesCodec, ShardingCodec, TransposeCodec, ZstdCodec

import streampca
from streampca import PCA, StreamPCAError
from streampca.data.memory import shared as meetings
from streampca.data.options import ReadOptions
from streampca.data.source import WHOLE
from streampca.formats.arrays import stored
from streampca.formats.arrays.hdf5.group import Hdf5Group
from streampca.formats.arrays.hdf5.reader import LibraryReader
from streampca.formats.arrays.readers import shared
from streampca.formats.arrays.readers.chunks import ChunkReader
from streampca.formats.arrays.readers.codecs import Decoder
from streampca.formats.arrays.readers.raw import RawArray
from streampca.formats.arrays.zarr.group import ZarrGroup
from streampca.formats.opening import open_source
from streampca.fs.locations import Location
from tests.reference import assert_right, correlated

CUBE = np.random.default_rng(0).integers(0, 99, (23, 10, 14)).astype("f4")
X = correlated(400, 16)


def assert_reads(reader, expected):
    """Read random boxes, and runs of boxes that begin where the last one ended."""
    rng = np.random.default_rng(1)
    for _ in range(15):
        ends = [sorted(rng.choice(length + 1, 2, replace=False)) for length in expected.shape]
        box = tuple(slice(int(start), int(stop)) for start, stop in ends)
        np.testing.assert_array_equal(reader.read_one(box), expected[box])
    whole = tuple(slice(0, length) for length in expected.shape)
    for step in (2, 7):
        starts = range(0, len(expected), step)
        boxes = [(slice(start, min(start + step, len(expected))), *whole[1:]) for start in starts]
        for values, box in zip(reader.within(whole).read(boxes), boxes, strict=True):
            np.testing.assert_array_equal(values, expected[box])


def sharded(**options):
    codec = ShardingCodec(chunk_shape=(4, 5, 7), **options)
    return {"chunks": (8, 10, 7), "serializer": codec, "compressors": None}


ZARRS = {
    "bands": {"chunks": (5, 10, 14)},
    "plain bands": {"chunks": (5, 10, 14), "compressors": None},
    "tiles": {"chunks": (5, 4, 3)},
    "chunks past the edge": {"chunks": (3, 64, 64)},
    "transposed": {"chunks": (5, 4, 14), "filters": [TransposeCodec(order=(2, 0, 1))]},
    "transposed bands": {"chunks": (5, 10, 14), "filters": [TransposeCodec(order=(0, 2, 1))]},
    "big-endian": {"chunks": (5, 4, 3), "serializer": BytesCodec(endian="big")},
    "Fortran": {"chunks": (5, 10, 14), "zarr_format": 2, "order": "F"},
    "shards": {"chunks": (4, 5, 7), "shards": (8, 10, 7)},
    "plain shards": {"chunks": (2, 10, 14), "shards": (8, 10, 14), "compressors": None},
    "index first": sharded(index_location="start", codecs=[BytesCodec(), ZstdCodec()]),
    "index unchecked": sharded(index_codecs=[BytesCodec()]),
}


@pytest.mark.parametrize("kind", ZARRS)
def test_zarr_layouts(kind):
    array = zarr.create_array("x.zarr", data=CUBE, **ZARRS[kind])
    reader = ZarrGroup(node=array, name="x").stored(array, "x").reader
    assert isinstance(reader, ChunkReader)
    assert_reads(reader, CUBE)


TILES = {"chunks": (5, 4, 14)}
DATASETS = {
    "contiguous": ({}, RawArray),
    "big-endian": ({"dtype": ">i2"}, RawArray),
    "bands": ({"chunks": (5, 10, 14), "maxshape": (None, 10, 14)}, ChunkReader),
    "room to grow": ({**TILES, "maxshape": (99, 99, 99)}, ChunkReader),
    "two axes grow": ({**TILES, "maxshape": (None, None, 14)}, ChunkReader),
    "a later axis grows": ({**TILES, "maxshape": (23, None, 14)}, LibraryReader),
    "gzip": ({**TILES, "compression": "gzip", "shuffle": True, "fletcher32": True}, ChunkReader),
    "zstd": ({**TILES, **hdf5plugin.Zstd()}, ChunkReader),
    "blosc": ({**TILES, **hdf5plugin.Blosc()}, ChunkReader),
    "lzf": ({**TILES, "compression": "lzf"}, LibraryReader),
}


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("kind", DATASETS)
def test_hdf5_layouts(kind, libver):
    options, expected_reader = DATASETS[kind]
    hdf5plugin.register(force=True)  # netCDF4 brings a Blosc filter that h5py cannot write with
    with h5py.File("x.h5", "w", libver=libver) as file:
        file.create_dataset("x", data=CUBE, **options)
    with h5py.File("x.h5") as file:
        reader = Hdf5Group.of_handle(file["x"], ReadOptions()).stored(file["x"], "x").reader
    assert isinstance(reader, expected_reader)
    assert_reads(reader, CUBE)


def test_hdf5_that_only_its_library_reads_rightly():
    values = np.round(X * 8).astype("i4")
    with h5py.File("x.h5", "w", userblock_size=512) as file:
        file["after a user block"] = values
        file.create_dataset("chunks after a user block", data=values, chunks=(50, 16))
    with h5py.File("y.h5", "w") as file:
        narrow = h5py.h5t.STD_I32LE.copy()
        narrow.set_precision(20), narrow.set_offset(5)
        space = h5py.h5s.create_simple(X.shape)
        h5py.Dataset(h5py.h5d.create(file.id, b"20 bits", narrow, space))[:] = values
        skipped = file.create_dataset("skipped", data=values, chunks=(50, 16), compression="gzip")
        skipped.id.write_direct_chunk((50, 0), values[50:100].tobytes(), filter_mask=1)
    for path in ("x.h5", "y.h5"):
        with h5py.File(path) as file:
            for key in file:
                assert_right(PCA(2).fit(streampca.open(path, key=key)), values.astype(float))


def test_hdf5_that_this_process_has_not_flushed():
    with h5py.File("x.h5", "w") as file:
        dataset = file.create_dataset("x", data=X * 0, chunks=(50, 16))
        file.flush()
        dataset[:] = X
        source = open_source(streampca.open("x.h5"))
        blocks = [block.values.copy() for part in source.parts(WHOLE) for block in part.read()]
    np.testing.assert_array_equal(np.vstack(blocks), X)


@pytest.mark.parametrize("shape", [(23, 10, 14), (4, 6, 5000), (50,)])
@pytest.mark.parametrize("padding", [0, 8, 1 << 17])
def test_raw_arrays_with_anything_between_their_records(shape, padding):
    values = np.arange(np.prod(shape), dtype=">i4").reshape(shape)
    records = [record.astype(">i4").tobytes() + bytes(padding) for record in values[:, None]]
    with open("x.raw", "wb") as file:
        file.write(b"head" + b"".join(records))
    raw = RawArray(
        file=Location.of("x.raw"),
        offset=4,
        shape=shape,
        dtype=values.dtype,
        record_bytes=len(records[0]),
    )
    assert_reads(raw, values)


@pytest.fixture
def column_chunks(monkeypatch):
    """A small array of one band, which is shared as a large one would be."""
    monkeypatch.setattr(stored, "_SHARED_BAND_BYTES", 0)
    monkeypatch.setattr(shared, "_LOCAL_SHARE_BYTES", 1)
    zarr.create_array("x.zarr", data=X, chunks=(400, 3))
    return replace(WHOLE, part_bytes=X.nbytes // 20, block_rows=10)


def parts_of(sizing, **options):
    source = open_source(streampca.open("x.zarr", **options))
    return list(source.parts(sizing))


def test_threads_decode_a_band_of_column_chunks_once_between_them(column_chunks, monkeypatch):
    parts, blocks, decoded = parts_of(column_chunks), {}, []
    decode = Decoder.decode_into
    monkeypatch.setattr(Decoder, "decode_into", lambda *given: decoded.append(decode(*given)))
    monkeypatch.setattr(meetings, "_IDLE_SECONDS", 60)

    def read(first):
        for number in range(first, len(parts), 3):
            blocks[number] = np.vstack([block.values.copy() for block in parts[number].read()])

    threads = [threading.Thread(target=read, args=[first]) for first in range(3)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert len(parts) == 20 and len(decoded) == 6 and not meetings._meetings
    np.testing.assert_array_equal(np.vstack([blocks[number] for number in range(20)]), X)


def test_a_shared_band_with_a_lost_or_damaged_chunk(column_chunks, tmp_path):
    (tmp_path / "x.zarr/c/0/1").unlink()
    blocks = [
        each.values.copy() for part in parts_of(column_chunks, absent="gap") for each in part.read()
    ]
    np.testing.assert_array_equal(np.vstack(blocks), np.where(np.arange(16) // 3 == 1, np.nan, X))
    (tmp_path / "x.zarr/c/0/1").write_bytes(b"no zstd")
    for part in parts_of(column_chunks)[:2]:
        with pytest.raises(StreamPCAError, match="chunk c/0/1"):
            list(part.read())
    assert not meetings._meetings
