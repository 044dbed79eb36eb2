"""Each test fails if a library moves something that streampca/upstream.py relies on."""

from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client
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
