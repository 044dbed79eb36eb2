"""Each test fails if a library moves something that streampca/upstream.py relies on."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import dask.dataframe as dd
import deltalake
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
import zarr
from distributed import Client
from distributed.system import MEMORY_LIMIT
from sklearn.preprocessing import StandardScaler
from threadpoolctl import ThreadpoolController

from streampca import upstream
from tests.servers import free_port


def test_blas_threads_can_be_set_from_one_thread_and_then_another():
    library, *_ = ThreadpoolController().select(user_api="blas").lib_controllers
    before = library.num_threads
    try:
        upstream.set_blas_threads(library, 2)
        with ThreadPoolExecutor(1) as other_thread:
            other_thread.submit(upstream.set_blas_threads, library, 1).result()
        assert library.num_threads == 1
    finally:
        upstream.set_blas_threads(library, before)


def test_the_set_output_wrapper_can_be_passed_by():
    rows = np.eye(3)
    scaler = StandardScaler().set_output(transform="pandas").fit(rows)
    assert isinstance(scaler.transform(rows), pd.DataFrame)
    assert isinstance(
        upstream.without_set_output(StandardScaler.transform)(scaler, rows), np.ndarray
    )


def test_a_dask_graph_shows_the_array_behind_it():
    stored = zarr.create_array("x.zarr", data=np.eye(4), chunks=(2, 4))
    graph = dict((da.from_zarr(stored) + 1).dask)
    assert any(found is stored for found in upstream.objects_in_graph(graph))


def test_a_scheduler_that_does_not_answer_is_recognised():
    with pytest.raises(OSError) as raised:
        Client(f"tcp://127.0.0.1:{free_port()}", timeout=0.1)
    assert upstream.is_unreachable_scheduler(raised.value)
    assert not upstream.is_unreachable_scheduler(OSError("disk full"))


def test_the_memory_limit_is_that_of_distributed():
    code = "from streampca.upstream import memory_present; print(memory_present())"
    assert int(subprocess.check_output([sys.executable, "-c", code])) == MEMORY_LIMIT


def test_the_steps_of_a_dask_array_have_their_functions_names():
    stored = zarr.create_array("x.zarr", data=np.eye(4), chunks=(2, 4))
    lazy = da.from_zarr(stored)
    assert upstream.array_behind_dask(lazy) is stored
    assert upstream.array_behind_dask(lazy + 1) is None
    assert any(name.startswith("where") for name in upstream.dask_step_names(da.where(lazy, 1, 2)))


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_lazy_frames_show_their_files(kind):
    path = os.path.abspath(f"x.{kind}")
    getattr(pd.DataFrame({"a": [1.0, 2.0]}), f"to_{kind}")(path, index=False)
    frame = getattr(dd, f"read_{kind}")(path)
    assert [paths for _, paths in upstream.files_of_dask_frame(frame + 1)] == [[path]]
    assert list(upstream.polars_paths(getattr(pl, f"scan_{kind}")(path).head(1))) == [path]


def test_a_delta_table_shows_its_folder():
    folder = os.path.abspath("table")
    deltalake.write_deltalake(folder, pd.DataFrame({"a": [1.0, 2.0]}))
    dataset = deltalake.DeltaTable(folder).to_pyarrow_dataset()
    assert folder in upstream.delta_root(dataset.filesystem)
    (file,) = upstream.polars_tables(pl.scan_delta(folder))
    assert folder in file


def test_a_delta_table_shows_its_storage_options():
    deltalake.write_deltalake("table", pd.DataFrame({"a": [1.0, 2.0]}))
    table = deltalake.DeltaTable("table", storage_options={"timeout": "9s"})
    assert upstream.delta_storage_options(table) == {"timeout": "9s"}


def test_a_lazy_variable_of_xarray_shows_what_it_reads():
    dataset = xr.Dataset({"v": (("a", "b"), np.eye(3))})
    dataset.to_netcdf("x.nc")
    dataset.to_zarr("x.zarr", consolidated=False)
    with xr.open_dataset("x.nc") as opened:
        name, path = upstream.read_by_xarray(upstream.lazily_indexed(opened["v"].variable))
    assert (os.path.basename(name), path) == ("x.nc", "/v")
    with xr.open_zarr("x.zarr", chunks=None, consolidated=False) as opened:
        found = upstream.read_by_xarray(upstream.lazily_indexed(opened["v"].variable))
    assert isinstance(found, zarr.Array)


def test_hdf5_says_when_a_file_is_open_with_other_locking():
    h5py.File("x.h5", "w").close()
    with h5py.File("x.h5", "r", locking=False), pytest.raises(OSError) as raised:
        h5py.File("x.h5", "r", locking=True)
    assert upstream.is_locking_mismatch(raised.value)
