import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr

import streampca
from tests.reference import assert_right, centred, correlated, save_zarr, svd_pca

X = correlated()


@pytest.fixture
def model(cli):
    cli("fit", save_zarr("x.zarr", X), "-k", 3, "-o", "model.npz")
    return streampca.load("model.npz")


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_fit_transform_inspect(cli, model):
    assert_right(model, X)
    cli("transform", "model.npz", "x.zarr", "-o", "scores.zarr")
    cli("transform", "model.npz", "scores.zarr", "-o", "back.npy", "--inverse")
    scores = centred(X) @ model.components_.T
    np.testing.assert_allclose(zarr.open_array("scores.zarr")[:], scores, atol=1e-12)
    np.testing.assert_allclose(np.load("back.npy"), scores @ model.components_ + X.mean(axis=0))
    variances = svd_pca(X)[0]
    assert f"{variances[0] / variances.sum():.4%}" in cli("inspect", "model.npz").stdout
    result = json.loads(cli("inspect", "model.npz", "--json").stdout)
    np.testing.assert_allclose(result["explained_variance_ratio"], variances[:3] / variances.sum())
    expected = {"n_samples": 600, "n_features": 12, "n_components": 3, "feature_names": None}
    assert result.items() >= (expected | {"solver": "covariance", "passes": 1}).items()


def test_flags_reach_the_model(cli, model):
    cli("fit", "x.zarr", "-k", 0.99, "--no-center", "--standardize", "--whiten", "-o", "m.npz")
    pca = streampca.load("m.npz")
    assert_right(pca, X, center=False, standardize=True)
    assert (pca.n_components, pca.whiten) == (0.99, True)


def test_accumulate_then_fit(cli):
    for name, piece in zip("ab", np.split(X, 2), strict=True):
        np.save(f"{name}.npy", piece)
        cli("accumulate", f"{name}.npy", "-o", f"parts/{name}.npz")
    cli("fit", "parts", "-k", 4, "-o", "model.npz")
    assert_right(streampca.load("model.npz"), X)
    np.save("copy.npy", X[:300])
    for twice in (["a.npy", "b.npy"], ["copy.npy"]):
        cli("accumulate", *twice, "-o", "parts/c.npz", "--overwrite")
        assert "same data" in cli("fit", "parts/*.npz", "-o", "m.npz", code=2).stderr


def test_dry_run_reads_and_writes_nothing(cli):
    zarr.create_array("huge.zarr", shape=(10**9, 256), chunks=(16384, 256), dtype="f4")
    words = ("fit", "huge.zarr", "-k", 2, "-o", "m.npz", "--memory-limit", "512MB", "--dry-run")
    result = json.loads(cli(*words, "--json").stdout)
    assert result["solver"] == "covariance"
    assert result["memory"] <= result["memory_limit"] == 512e6
    assert "1.02 TB" in cli(*words).stdout
    assert os.listdir() == ["huge.zarr"]


def test_overwrite_replaces_only_what_is_ours(cli, model):
    for _ in range(2):
        cli("transform", "model.npz", "x.zarr", "-o", "scores.zarr", "--overwrite")
    words = ("transform", "model.npz", "x.zarr", "-o", save_zarr("mine.zarr", X), "--overwrite")
    assert "did not write" in cli(*words, code=2).stderr
    assert sorted(os.listdir()) == ["mine.zarr", "model.npz", "scores.zarr", "x.zarr"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit nan.npy -o m.npz", "nan.npy, row 431: column 7 is missing"),
        ("fit inf.npy -o m.npz --missing mean", "inf.npy, row 431: column 7 is infinite"),
        ("fit x.zarr nan.npy -o m.npz", "nan.npy, row 431"),
        ("transform model.npz nan.npy -o s.zarr", "nan.npy, row 431: column 7 is missing"),
        ("transform model.npz inf.npy -o old.npy --overwrite", "row 431: column 7 is infinite"),
        ("fit typo.zarr -o m.npz", "typo.zarr: no such file"),
        ("fit no*.npy -o m.npz", "matches no file"),
        ("fit short.npy -o m.npz", "short.npy: is truncated"),
        ("fit one.npy -o m.npz", "at least 2 rows"),
        ("fit x.zarr -k 13 -o m.npz", "too large"),
        ("fit x.zarr -k 1.5 -o m.npz", "must be between 1 and"),
        ("fit x.zarr -o m.npz --memory-limit lots", 'like "512MB"'),
        ("fit x.zarr -o m.npz --sep ;", "does not apply"),
        ("fit x.zarr narrow.npy -o m.npz", "features"),
        ("fit nan.npy na*.npy -o m.npz", "named twice"),
        ("fit x.zarr -o old.npy --overwrite", "must end in .npz"),
        ("transform model.npz x.zarr -o s.npy --alpha 0.1", "without --outliers"),
        ("fit x.zarr -o model.npz", "exists already"),
        ("fit x.zarr -o x.zarr/m.npz", "overlaps"),
        ("fit x.zarr -o old.npy/m.npz", "cannot be written"),
        ("fit model.npz -o m.npz", "holds streampca model"),
        ("inspect torn.npz", "torn.npz: is not a streampca model"),
        ("inspect flipped.npz", "flipped.npz: "),
        ("inspect newer.npz", "newer streampca"),
        ("transform model.npz narrow.npy -o s.npy", "has 5 features, but the model has 12"),
        ("transform model.npz x.zarr -o x.zarr --overwrite", "overlaps"),
        ("transform model.npz x.zarr -o old.npy", "exists already"),
        ("transform model.npz x.zarr -o s.xlsx", "must end in"),
        ("transform model.npz x.zarr -o s.npy --keep id", "does not apply"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(cli, model, command, message):
    for name, value in (("nan", np.nan), ("inf", -np.inf)):
        bad = X.copy()
        bad[431, 7] = value
        np.save(name, bad)
    for name, array in (("one", X[:1]), ("narrow", X[:, :5]), ("short", X), ("old", X[:3])):
        np.save(name, array)
    os.truncate("short.npy", 999)
    whole = Path("model.npz").read_bytes()
    Path("torn.npz").write_bytes(whole[:900])
    Path("flipped.npz").write_bytes(whole.replace(model.components_.tobytes()[:8], bytes(8)))
    np.savez("newer.npz", **{**np.load("model.npz"), "format_version": 99})
    before = everything()
    result = cli(*command.split(), code=2)
    assert message in result.stderr
    assert not result.stdout
    assert everything() == before


@pytest.mark.parametrize(
    ("command", "unwanted"), [("--help", "numpy"), ("fit x.zarr -o m.npz", "sklearn")]
)
def test_commands_import_only_what_they_use(command, unwanted):
    save_zarr("x.zarr", X)
    words = [sys.executable, "-X", "importtime", "-m", "streampca", *command.split()]
    imports = subprocess.run(words, capture_output=True, text=True, check=True).stderr
    assert "click" in imports
    assert unwanted not in imports


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("name", ["pipe", "pipe.csv", "pipe.npy"])
def test_a_pipe_is_refused_because_it_would_lose_its_first_rows(cli, name):
    os.mkfifo(name)
    assert "is a pipe" in cli("fit", name, "-o", "m.npz", code=2).stderr
