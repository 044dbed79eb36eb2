"""An estimator that is shared between threads, copied, or changed after its fit."""

import copy
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import streampca
from streampca import PCA, Moments, StreamPCAError
from tests.reference import assert_right, correlated, with_gaps

X = correlated(6000)
BATCH_ROWS = 50
COPIES = [copy.copy, copy.deepcopy, lambda pca: pickle.loads(pickle.dumps(pca))]
ARRAYS = ["components_", "explained_variance_", "mean_", "scale_", "empty_features_"]


@pytest.fixture
def eager_threads():
    """Switch threads so often that any race shows."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("eager_threads")
@pytest.mark.parametrize("writers", [1, 3])
def test_readers_cost_no_rows_and_see_only_whole_batches(writers):
    first, *batches = np.split(X, len(X) // BATCH_ROWS)
    pca, done = PCA(3).partial_fit(first), threading.Event()

    def saved():
        pca.save("model.npz")
        return streampca.load("model.npz")

    def read(snapshot):
        while not done.is_set():
            assert np.isfinite(pca.transform(first)).all()
            seen = snapshot()
            assert seen.n_samples_seen_ % BATCH_ROWS == 0
            if writers == 1:
                np.testing.assert_allclose(seen.mean_, X[: seen.n_samples_seen_].mean(axis=0))

    def write(some):
        for number, batch in enumerate(some):
            pca.partial_fit(Moments.of(batch) if number % 5 == 0 else batch)

    with ThreadPoolExecutor(8) as pool:
        snapshots = [saved, lambda: COPIES[0](pca), lambda: COPIES[2](pca)]
        readers = [pool.submit(read, snapshot) for snapshot in snapshots]
        try:
            list(pool.map(write, [batches[start::writers] for start in range(writers)]))
        finally:
            done.set()
        for reader in readers:
            reader.result()
    assert pca.n_samples_seen_ == len(X)
    assert_right(pca, X)


def test_several_threads_may_bring_the_first_batch():
    pca, together = PCA(3), threading.Barrier(3, timeout=60)

    def batches(rows):
        together.wait()  # so that each has found the estimator unfitted
        yield rows

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(pca.partial_fit, map(batches, np.split(X, 3))))
    assert pca.n_samples_seen_ == len(X)
    assert_right(pca, X)


def test_a_slow_batch_holds_up_no_reader():
    pca, counts = PCA(3).partial_fit(X[:100]), []

    def batches():
        yield X[100:200]
        with ThreadPoolExecutor(1) as pool:
            counts.append(pool.submit(lambda: pca.model_.model.n_samples).result(timeout=60))
        yield X[200:]

    assert_right(pca.partial_fit(batches()), X)
    assert counts == [100]


def test_reading_assigns_nothing():
    pca = PCA(3).partial_fit(X[:100])
    before = vars(pca).copy()
    pca.transform(X), pca.outlier_scores(X), pca.components_, pickle.dumps(pca), pca.save("m.npz")
    assert vars(pca) == before


@pytest.mark.parametrize("duplicate", COPIES)
@pytest.mark.parametrize("start", [PCA.fit, PCA.partial_fit])
def test_copies_go_their_own_way(duplicate, start):
    original = start(PCA(3).set_output(transform="default"), X[:100])
    twin = duplicate(original)
    twin.partial_fit(X[100:200]).set_output(transform="pandas")
    original.partial_fit(X[200:300])
    assert_right(twin, X[:200])
    assert_right(original, np.vstack([X[:100], X[200:300]]))
    assert isinstance(original.transform(X), np.ndarray)


@pytest.mark.parametrize("duplicate", [lambda pca: pca, *COPIES])
def test_no_array_that_is_handed_out_can_change_the_model(duplicate):
    pca = duplicate(PCA(3, standardize=True).fit(X))
    scores = pca.transform(X)
    for name in ARRAYS:
        with pytest.raises(ValueError, match="read-only"):
            getattr(pca, name)[...] = 0
        with pytest.raises(ValueError, match="WRITEABLE"):
            getattr(pca, name).setflags(write=True)
    pca.explained_variance_ratio_[:] = pca.singular_values_[:] = 0
    np.testing.assert_array_equal(pca.transform(X), scores)
    assert_right(pca, X, standardize=True)


def test_the_model_is_a_snapshot_with_a_lasting_id():
    pca = PCA(3).partial_fit(X[:100])
    early = pca.model_
    pca.save("model.npz")
    models = [early, pca.partial_fit(X[100:]).model_, pca.set_params(whiten=True).model_]
    assert len({model.model_id for model in models}) == 3
    assert streampca.load("model.npz").model_.model_id == early.model_id
    pca.set_params(whiten=False).model_ = early
    assert_right(pca, X[:100])


@pytest.mark.parametrize("start", [PCA.fit, PCA.partial_fit])
@pytest.mark.parametrize("change", [{"n_components": 5}, {"center": False}, {"standardize": True}])
def test_new_parameters_apply_to_all_the_rows_or_to_none(start, change):
    pca = start(PCA(3), X[:3000]).set_params(**change)
    pca.save("model.npz")
    assert streampca.load("model.npz").get_params() == PCA(3).get_params()
    np.testing.assert_allclose(pca.transform(X), PCA(3).fit(X[:3000]).transform(X), atol=1e-9)
    with pytest.raises(StreamPCAError, match="mix old and new"):
        pca.set_params(whiten=True).transform(X)
    refitted = PCA(**pca.get_params()).fit(X)
    pca.partial_fit(X[3000:])
    np.testing.assert_allclose(pca.transform(X), refitted.transform(X), atol=1e-8)


def test_batches_cannot_treat_gaps_in_two_ways():
    gappy = with_gaps(X[:200])
    pca = PCA(3, missing="mean").partial_fit(gappy)
    with pytest.raises(StreamPCAError, match="Earlier rows"):
        pca.set_params(missing="drop").partial_fit(gappy)
    pca = PCA(3).partial_fit(Moments.of(gappy, missing="mean")).partial_fit(Moments.of(X[200:]))
    with pytest.raises(StreamPCAError, match="missing"):
        pca.partial_fit(Moments.of(gappy, missing="drop"))
    assert pca.n_samples_seen_ == len(X)
    assert pca.n_cells_filled_ == np.isnan(gappy).sum()


def test_asking_more_of_rounded_sums_is_refused_and_loses_nothing():
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.standard_normal((256, 256)))[0]
    rows = ((rng.standard_normal((33_000, 256)) * 0.93 ** np.arange(256)) @ rotation).astype("f4")
    pca = PCA(4).fit(rows[:32_000]).set_params(n_components=140).partial_fit(rows[32_000:])
    for use in (lambda: pca.components_, lambda: pca.transform(rows), lambda: pca.save("m.npz")):
        with pytest.raises(StreamPCAError, match="fit"):
            use()
    assert "No model yet" in pca._repr_html_()
    assert pca.n_samples_seen_ == len(rows)
    exact = np.linalg.eigvalsh(np.cov(rows.T, dtype=np.float64))[::-1]
    recovered = COPIES[2](pca).set_params(n_components=4)
    np.testing.assert_allclose(recovered.explained_variance_, exact[:4], rtol=1e-6)
