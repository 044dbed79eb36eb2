"""Outliers and drift."""

import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import streampca
from streampca import PCA, Moments
from tests.reference import centred, correlated, save_zarr

X = correlated(2000, 8)


def test_statistics_limits_and_contributions():
    PCA(3, standardize=True, whiten=True).fit(X).save("m.npz")
    pca, Z = streampca.load("m.npz"), centred(X, standardize=True)
    scores = Z @ pca.components_.T
    found = pca.outlier_scores(save_zarr("x.zarr", X), alpha=0.05)
    assert isinstance(found.t2, da.Array)
    np.testing.assert_allclose(found.t2, (scores**2 / pca.explained_variance_).sum(axis=1))
    np.testing.assert_allclose(
        found.contributions("q"), (Z - scores @ pca.components_) ** 2, atol=1e-12
    )
    np.testing.assert_allclose(found.contributions("q").sum(axis=1), found.q)
    np.testing.assert_allclose(found.contributions("t2").sum(axis=1), found.t2)
    assert found.t2_limit == pytest.approx(
        3 * (2000**2 - 1) / (2000 * 1997) * stats.f.isf(0.05, 3, 1997)
    )
    a, b, c = ((np.linalg.eigvalsh(np.cov(Z.T))[:5] ** power).sum() for power in (1, 2, 3))
    h = 1 - 2 * a * c / (3 * b**2)
    jackson = a * (stats.norm.isf(0.05) * h * (2 * b) ** 0.5 / a + 1 + b * h * (h - 1) / a**2) ** (
        1 / h
    )
    assert jackson < found.q_limit < (1 + 20 / len(X)) * jackson  # theirs is for endless rows


@pytest.mark.parametrize(
    ("spreads", "solver"),
    [
        (0.8 ** np.arange(20), "auto"),
        (np.r_[9, 8, 7, np.ones(57)], "auto"),
        (np.r_[9, 8, 7, 3, np.ones(96) * 0.7], "auto"),  # Jackson and Mudholkar's power is negative
        (np.r_[9, 8, 7, np.linspace(1, 0.3, 297)], "iterative"),
    ],
)
def test_false_alarms_match_the_stated_level(spreads, solver):
    train, fresh = np.random.default_rng(0).standard_normal((2, 30_000, len(spreads))) * spreads
    found = PCA(3, solver=solver).fit(train).outlier_scores(fresh, alpha=0.02)
    assert (found.t2 > found.t2_limit).mean() == pytest.approx(0.02, rel=0.2)
    assert (found.q > found.q_limit).mean() == pytest.approx(0.02, rel=0.2)


@pytest.mark.parametrize(
    ("rows", "width", "count"), [(200, 100, 10), (50, 450, 10), (365, 1000, 50), (50, 450, 30)]
)
def test_few_rows_do_not_make_every_new_row_an_outlier(rows, width, count):
    data = np.random.default_rng(0).standard_normal((rows + 3000, width)) / np.sqrt(
        1 + np.arange(width)
    )
    found = PCA(count).fit(data[:rows]).outlier_scores(data[rows:], alpha=0.05)
    assert (found.q > found.q_limit).mean() < 0.1
    assert found.q_limit < 2.5 * np.quantile(found.q, 0.95)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("count", [3, 8])
def test_rounding_at_full_rank_never_flags_but_a_broken_relation_does(dtype, count):
    data = (X[:, :3] @ np.random.default_rng(0).standard_normal((3, 8))).astype(dtype)
    pca = PCA(count).fit(data)
    found = pca.outlier_scores(data)
    assert not (found.q > found.q_limit).any()
    assert pca.outlier_scores(data[:1] + np.eye(8)[:1] * 1e-2).outlier.all()


def test_outliers_are_written_in_the_same_pass(cli):
    data = X.copy()
    data[7, 2], data[9, 0] = 50, np.nan
    PCA(2, missing="drop").fit(X).save("m.npz")
    cli("transform", "m.npz", save_zarr("x.zarr", data), "--outliers", "-o", "s.parquet")
    table, found = pd.read_parquet("s.parquet"), streampca.load("m.npz").outlier_scores(data)
    assert list(table) == ["pc1", "pc2", "t2", "q", "outlier"]
    np.testing.assert_allclose(table["q"], found.q)
    assert table["outlier"][7]
    assert pd.isna(table["outlier"][9])


@pytest.mark.parametrize(
    "spreads",
    [np.ones(2), np.ones(30), 0.97 ** np.arange(30), 0.6 ** np.arange(8), np.r_[3, np.ones(299)]],
)
@pytest.mark.parametrize("sizes", [(60, 60), (200, 3000), (3000, 40)])
def test_the_same_distribution_is_no_drift(spreads, sizes):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        old, new = (rng.standard_t(8, (size, len(spreads))) * spreads + 3 for size in sizes)
        options = {
            "n_components": min(len(spreads) // 2, 5),
            "standardize": seed % 2 == 1,
            "center": seed < 4,
        }
        reference = PCA(**options).fit(old)
        assert not streampca.drift(reference, new).reasons
        assert not streampca.drift(reference, PCA(**options).fit(new)).reasons


SPREADS = np.array([9, 5, 2, 1, 1, 1.0])
OLD, NEW = np.random.default_rng(0).standard_normal((2, 5000, 6)) * SPREADS
TURN = np.eye(6)
TURN[:2, :2] = [[np.cos(0.4), np.sin(0.4)], [-np.sin(0.4), np.cos(0.4)]]


@pytest.mark.parametrize("form", [np.asarray, Moments.of, lambda data: PCA(2).fit(data)])
@pytest.mark.parametrize(
    ("changed", "reason"),
    [
        (NEW + 0.5 * np.eye(6)[4], "mean of x4 moved by +0."),
        (NEW * [1, 1, 1, 1, 4, 1], "reference explains"),
        (NEW @ TURN, "pc1 turned by 2"),
    ],
)
def test_each_kind_of_drift_is_found(form, changed, reason):
    found = streampca.drift(PCA(2).fit(OLD), form(changed))
    assert reason in found.reasons[0]
    assert "turned" in reason or found.features[0]["name"] == "x4"


def test_skew_weights_and_offsets_are_no_drift_but_a_dead_column_is():
    for seed in range(8):
        old, new = np.random.default_rng(seed).standard_normal((2, 2000, 10))
        spreads = 0.7 ** np.arange(10)
        assert not streampca.drift(PCA(3).fit(np.exp(old) * spreads), np.exp(new) * spreads).reasons
        heavy = PCA(3).fit(old[:200] * spreads, sample_weight=np.full(200, 1000))
        assert not streampca.drift(heavy, new * spreads).reasons
    assert not streampca.drift(PCA(1, center=False).fit(old + 1e9), new + 1e9).reasons
    new[:, 4] = np.nan
    assert streampca.drift(PCA(3).fit(old), new).reasons[0] == "x4 has no values"


def test_drift_on_the_command_line(cli):
    for name, data in (("old", OLD), ("new", NEW), ("turned", NEW @ TURN)):
        table = pd.DataFrame(data, columns=list("abcdef"))
        table.iloc[:, :: 1 if name == "old" else -1].to_parquet(f"{name}.parquet")
        cli("fit", f"{name}.parquet", "-k", 1, "-o", f"{name}.npz")
    assert "No drift" in cli("drift", "old.npz", "new.parquet").stdout
    result = json.loads(cli("drift", "old.npz", "turned.npz", "--json", code=3).stdout)
    assert result["principal_angles"] == [pytest.approx(np.degrees(0.4), abs=2)]
    cli("drift", "old.npz", "turned.parquet", "--max-angle", 30, "--max-change", 0.2)
