"""However a source is cut, its parts hold every row exactly once, and its slabs every cell."""

import random
from dataclasses import replace

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import xarray as xr
from scipy import sparse

import streampca
from streampca.core.tiles import densify
from streampca.data.derived.slabs import slabs
from streampca.data.source import PartSizing
from streampca.formats.opening import open_source
from tests.formats.test_options import SOURCES, cells, frame
from tests.reference import save_zarr


def chunks(chance, values):
    return tuple(chance.randint(-(-length // 8), length) for length in values.shape)


def chunked_hdf5(chance, values):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=chunks(chance, values), compression="gzip")
    return "x.h5"


def sharded_zarr(chance, values):
    rows, columns = chunks(chance, values)
    return save_zarr("x.zarr", values, (rows, columns), shards=(2 * rows, columns))


def grid(chance, values):
    cube = xr.DataArray(values.reshape(-1, 2, 3), dims=["time", "y", "x"], name="v")
    cube.transpose("y", "x", "time").to_netcdf("x.nc")
    return streampca.open("x.nc", sample_dims="time")


def column_major(chance, values):
    np.save("x.npy", np.asfortranarray(values))
    return "x.npy"


def csc(chance, values):
    data = cells(values)
    data.X = sparse.csc_matrix(values)
    data.write_h5ad("x.h5ad")
    return "x.h5ad"


def row_groups(chance, values):
    frame(values).to_parquet("x.parquet", row_group_size=chunks(chance, values)[0])
    return "x.parquet"


def several_formats(chance, values):
    first, second, third = np.split(values, sorted(chance.sample(range(1, len(values)), 2)))
    np.save("a.npy", first)
    frame(third).to_csv("c.csv", index=False)
    return ["a.npy", save_zarr("b.zarr", second, chunks(chance, second)), "c.csv"]


def ignoring_chance(make):
    return lambda chance, values: make(values)


MAKERS = {
    **{kind: ignoring_chance(make) for kind, (make, _) in SOURCES.items() if kind != "moments"},
    "zarr in chunks": lambda chance, values: save_zarr("x.zarr", values, chunks(chance, values)),
    "dask in chunks": lambda chance, values: da.from_array(values, chunks(chance, values)),
    **{
        make.__name__: make
        for make in (chunked_hdf5, sharded_zarr, grid, column_major, csc, row_groups)
    },
    "several formats": several_formats,
}


def any_sizing(chance):
    return PartSizing(
        part_bytes=2 ** chance.randint(6, 15),
        block_rows=2 ** chance.randint(0, 9),
        room=2 ** chance.randint(10, 24),
    )


def read(source, part):
    chunks = dask.get(dict(source.graph), list(part.needs)) if part.needs else ()
    blocks = [densify(block.values).copy() for block in part.read(*chunks)]
    assert part.rows in (None, sum(map(len, blocks)))
    return blocks


def rows_in_parts(source, sizing):
    return np.vstack([block for part in source.parts(sizing) for block in read(source, part)])


@pytest.mark.parametrize("kind", MAKERS)
def test_parts_and_slabs_cover_everything_exactly_once(kind, tmp_path, monkeypatch):
    chance = random.Random(kind)
    for number, (options, prepare) in enumerate(
        [
            ({}, lambda values: values),
            ({"columns": [4, 0, 2]}, lambda values: values[:, [4, 0, 2]]),
            ({"preprocess": np.negative}, np.negative),
        ]
    ):
        (tmp_path / str(number)).mkdir()
        monkeypatch.chdir(tmp_path / str(number))
        rows = 2 * chance.randint(16, 100)
        values = np.arange(1.0, 6 * rows + 1).reshape(rows, 6)
        source = open_source(streampca.open(MAKERS[kind](chance, values), **options))
        expected = prepare(values)
        assert source.rows in (None, rows)
        np.testing.assert_array_equal(rows_in_parts(source, any_sizing(chance)), expected)
        if not source.capabilities.rereadable:
            continue
        resumed = replace(any_sizing(chance), boundary=chance.randrange(rows))
        np.testing.assert_array_equal(rows_in_parts(source, resumed), expected)
        sizing = replace(any_sizing(chance), boundary=chance.randrange(expected.shape[1]))
        cut = list(slabs(source, rows, chance.randint(1, 3), sizing))
        features = [index for slab in cut for index in range(slab.columns.start, slab.columns.stop)]
        assert features == list(range(expected.shape[1]))
        for slab in cut:
            np.testing.assert_array_equal(np.vstack(read(source, slab)), expected[:, slab.columns])


@pytest.mark.parametrize("seed", range(3))
def test_a_long_text_file_is_cut_between_rows(seed):
    chance = random.Random(seed)
    values = np.arange(6.0 * 20_000).reshape(-1, 6)
    remarks = [chance.choice(["plain", 'two\n"lines"', "a,b"]) + "x" * 120 for _ in values]
    frame(values).assign(remark=remarks).to_csv("x.csv", index=False)
    source = open_source(streampca.open("x.csv"))
    sizing = replace(any_sizing(chance), room=1 << 20, boundary=chance.randrange(3_000_000))
    assert len(list(source.parts(sizing))) > 1
    np.testing.assert_array_equal(rows_in_parts(source, sizing), values)
