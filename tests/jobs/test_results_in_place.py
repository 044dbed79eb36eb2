"""A large result is written once, and a lazy one is still a Dask array in every way."""

import pickle
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest

from streampca import PCA
from streampca.errors import InputError

RANDOM = np.random.default_rng(0)
MODEL = PCA(2).fit(RANDOM.normal(size=(200, 64)) + 5)
SCORES = RANDOM.normal(size=(80_000, 2))


def rebuilt(scores):
    return scores @ MODEL.components_ + MODEL.mean_


def reused_batches(scores, rows):
    batch = np.empty((rows, 2))
    for start in range(0, len(scores), rows):
        batch[:] = scores[start : start + rows]
        yield batch


@pytest.mark.parametrize("kind", ["memory", "file", "dask", "batches"])
def test_rebuilt_rows_are_held_once(kind, tmp_path):
    np.save(tmp_path / "scores.npy", SCORES)
    given = {
        "memory": SCORES,
        "file": tmp_path / "scores.npy",
        "dask": da.from_array(SCORES, chunks=(30_000, 2)),
        "batches": reused_batches(SCORES, 1000),
    }[kind]
    np.asarray(MODEL.inverse_transform(da.ones((3, 2))))  # the imports are not to count
    tracemalloc.start()
    try:
        rows = np.asarray(MODEL.inverse_transform(given))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.3 * rows.nbytes
    np.testing.assert_allclose(rows, rebuilt(SCORES), rtol=1e-12)


def test_a_lazy_result_behaves_as_any_dask_array():
    lazy = MODEL.inverse_transform(da.from_array(SCORES[:50], chunks=(20, 2)))
    expected, zeros = lazy.compute(), da.zeros(lazy.shape)
    np.testing.assert_allclose(expected, rebuilt(SCORES[:50]), rtol=1e-12)
    lazy.compute()[:] = 0  # each result has memory of its own
    added_to = zeros.copy()
    added_to += lazy
    for same in (
        lazy.compute(scheduler="synchronous"),
        lazy.compute(scheduler="threads", num_workers=3),
        lazy.compute(optimize_graph=False),
        dask.compute(lazy)[0],
        lazy.persist(),
        pickle.loads(pickle.dumps(lazy)),
        zeros + lazy,
        added_to,
        np.add(zeros, lazy),
        np.concatenate([zeros[:0], lazy]),
    ):
        np.testing.assert_array_equal(np.asarray(same), expected)
    lazy[3] = expected[3] = 7
    np.testing.assert_array_equal(lazy.compute(), expected)


def test_joined_batches_keep_their_order_and_widest_dtype():
    batches = [SCORES[:2], SCORES[2:4], SCORES[4:6].astype("f4"), SCORES[6:8].tolist(), SCORES[8:9]]
    results = MODEL.inverse_transform(iter(batches))
    assert next(results).shape == (2, 64)
    rest = results.compute()
    assert rest.dtype == np.float64
    np.testing.assert_allclose(rest, rebuilt(SCORES[2:9]), rtol=1e-6)
    with pytest.raises(InputError, match="only once"):
        results.compute()


def test_small_files_share_a_chunk(tmp_path):
    for number, scores in enumerate(np.array_split(SCORES[:300], 30)):
        np.savetxt(tmp_path / f"{number}.csv", scores, delimiter=",", header="pc1,pc2", comments="")
    lazy = MODEL.inverse_transform(tmp_path)
    assert lazy.npartitions == 1
    np.testing.assert_allclose(lazy.compute(), rebuilt(SCORES[:300]), rtol=1e-12)
