"""An interrupted pass goes on from where it stopped, however the rerun cuts the data."""

import gzip
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

import streampca
from streampca import PCA
from streampca.engine.plan import Plan
from streampca.engine.waves import Waves
from tests.engine.test_survival import counted, interrupt
from tests.reference import assert_right, assert_same, correlated, save_zarr

X = correlated(24_000, 12, decay=0.7)


@pytest.fixture
def cut_into(monkeypatch):
    """Sets the number of tasks, which small data would not otherwise have."""
    usual = Plan.of
    monkeypatch.setattr("streampca.data.derived.preprocess._PIECES_IN_ROOM", 1)
    monkeypatch.setattr(Waves, "_size_between_checkpoints", lambda self: 2)

    def cut(count):
        def planned(source, step, limit):
            plan, size = usual(source, step, limit), source.nbytes // count
            sizing = replace(plan.sizing, part_bytes=size // 2, block_rows=50, room=size)
            return replace(plan, sizing=sizing, task_bytes=size)

        monkeypatch.setattr(Plan, "of", planned)

    return cut


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """The same rows in each kind of file. The text is just long enough to be cut."""
    folder, frame = tmp_path_factory.mktemp("resuming"), pd.DataFrame(X).add_prefix("c")
    np.save(folder / "x.npy", X)
    save_zarr(folder / "x.zarr", X, (700, 12))
    frame.to_parquet(folder / "x.parquet", row_group_size=700)
    frame.to_csv(folder / "x.csv", index=False)
    header, *lines = (folder / "x.csv").read_bytes().splitlines(keepends=True)
    (folder / "x.gzipped").mkdir()
    for number in range(6):
        text = b"".join([header, *lines[4000 * number :][:4000]])
        (folder / f"x.gzipped/{number}.csv.gz").write_bytes(gzip.compress(text, 1))
    return lambda kind: str(folder / f"x.{kind}")


@pytest.mark.parametrize("kind", ["npy", "zarr", "parquet", "csv", "gzipped"])
@pytest.mark.parametrize("tasks", [2, 16])
def test_a_fit_goes_on_under_any_cut(kind, tasks, stored, cut_into):
    path = stored(kind)
    cut_into(16)
    interrupt(PCA(3, checkpoint="ckpt", n_jobs=1).fit, path, 0.6 * len(X))
    cut_into(tasks)
    data, rest = counted(path)
    pca = PCA(3, checkpoint="ckpt", n_jobs=2, memory_limit="1GB" if tasks != 16 else None).fit(data)
    assert rest.rows < len(X)
    assert pca.n_samples_seen_ == len(X)
    assert_right(pca, X)
    if tasks == 16:
        assert_same(pca, PCA(3).fit(counted(path)[0]), rtol=0)


@pytest.mark.parametrize("solver", ["gram", "iterative"])
@pytest.mark.parametrize("share", [0.6, 0.8])
def test_the_wide_solvers_go_on_under_another_limit(solver, share, cut_into, caplog):
    values = correlated(200, 600) if solver == "gram" else correlated(1600, 100, decay=0.8)
    np.save("x.npy", values)
    cut_into(4)
    data, whole = counted("x.npy")
    PCA(3, solver=solver, memory_limit="128MB").fit(data)
    first = PCA(3, solver=solver, memory_limit="128MB", checkpoint="ckpt", n_jobs=1)
    interrupt(first.fit, "x.npy", share * whole.rows)
    cut_into(3)
    with caplog.at_level("INFO", "streampca"):
        pca = first.set_params(memory_limit="1GB", n_jobs=2).fit(counted("x.npy")[0])
    assert "resuming" in caplog.text
    assert "afresh" not in caplog.text
    assert_right(pca, values, rtol=1e-8, atol=1e-5)


READERS = {
    "s.npy": np.load,
    "s.zarr": lambda path: zarr.open_array(path)[:],
    "s.parquet": lambda path: pd.read_parquet(path).to_numpy(),
    "s.csv": lambda path: pd.read_csv(path).to_numpy(),
}


@pytest.mark.parametrize("output", READERS)
@pytest.mark.parametrize("kind", ["npy", "csv"])
def test_a_write_goes_on_under_another_cut(kind, output, stored, cut_into):
    path = stored(kind)
    pca = PCA(3, n_jobs=1).fit(counted(path)[0]).set_params(checkpoint="ckpt")
    cut_into(16)
    interrupt(lambda data: pca.write_scores(data, output), path, 0.6 * len(X))
    cut_into(2)
    data, rest = counted(path)
    pca.set_params(memory_limit="1GB").write_scores(data, output)
    assert rest.rows < len(X)
    expected = (X - X.mean(axis=0)) @ pca.components_.T
    np.testing.assert_allclose(READERS[output](output), expected, atol=1e-10)


def test_a_checkpoint_of_another_release_starts_afresh(stored, cut_into, monkeypatch, caplog):
    path, pca = stored("npy"), PCA(3, checkpoint="ckpt", n_jobs=1)
    cut_into(16)
    interrupt(pca.fit, path, 0.6 * len(X))
    (ours,) = Path("ckpt").iterdir()
    copy = Path(f"{ours}.bak")
    copy.write_bytes(ours.read_bytes())
    monkeypatch.setattr(streampca, "__version__", "99.0")
    data, rest = counted(path)
    assert_right(pca.fit(data), X)
    assert (rest.rows, caplog.text.count("another release")) == (len(X), 1)
    assert list(Path("ckpt").iterdir()) == [copy]
