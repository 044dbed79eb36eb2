"""What inspect prints and writes, and what --help shows."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray

import streampca
from streampca import PCA
from streampca.cli.commands import main
from tests.reference import correlated, svd_pca

NAMES = ["007", "a,b", 'say "x"', "=1+1", "größe", "still"]
TABLE = pd.DataFrame(np.c_[correlated(100, 5), np.ones(100)], columns=NAMES)


@pytest.fixture
def pca():
    fitted = PCA(3).fit(TABLE)
    fitted.save("model.npz")
    return fitted


@pytest.fixture
def fields():
    sst, slp = np.split(correlated(40, 18), [12], axis=1)
    sst[:, 0] = np.nan
    variables = {
        "sst": (("time", "lat", "lon"), sst.reshape(40, 3, 4)),
        "slp": (("time", "station"), slp),
    }
    coords = {"lat": ("lat", [0.0, 30, 60], {"units": "degrees_north"}), "lon": [1, 2, 3, 4]}
    xarray.Dataset(variables, coords).to_netcdf("fields.nc")


def test_the_variance_table_stays_short_and_says_what_reaches_each_share(cli):
    X = correlated(400, 120, decay=0.96)
    PCA(45).fit(X).save("model.npz")
    variances = svd_pca(X)[0]
    k90, k95 = np.searchsorted(variances.cumsum() / variances.sum(), [0.9, 0.95]) + 1
    result = json.loads(cli("inspect", "model.npz", "--json").stdout)
    assert result["components_to_reach"] == {"0.9": k90, "0.95": k95, "0.99": None}
    np.testing.assert_allclose(result["sampling_error"], variances[:45] * np.sqrt(2 / 400))

    printed = cli("inspect", "model.npz").stdout
    listed = [line.split()[0] for line in printed.splitlines() if line.startswith("pc")]
    assert listed == [f"pc{number}" for number in (*range(1, 21), k90, k95, 45)]
    assert f"90%: {k90}; 95%: {k95}; 99%: more than 45" in printed


def test_loadings_are_printed(cli, pca):
    expected = pca.loadings("correlation")
    lines = cli("inspect", "model.npz", "--loadings", "correlation").stdout.splitlines()
    assert lines[1].split() == ["007", *(f"{value:.4f}" for value in expected.iloc[0])]
    assert lines[-1].split() == ["still", "-", "-", "-"]
    printed = cli("inspect", "model.npz", "--loadings", "correlation", "--json").stdout
    found = json.loads(printed, parse_constant=pytest.fail)["loadings"]
    assert found["features"] == NAMES
    np.testing.assert_array_equal(np.array(found["values"], float), expected)


def test_many_loadings_are_printed_briefly(cli):
    pca = PCA(20).fit(correlated(50, 200))
    pca.save("model.npz")
    printed = cli("inspect", "model.npz", "--loadings", "weight").stdout
    lines = printed.splitlines()
    assert len(lines) < 40
    assert lines[1].split()[0] == pca.loadings()["pc1"].abs().idxmax()
    assert "first 8 of 20 components" in printed
    assert "of 200 features" in printed


def test_loadings_are_written_with_names_as_text(cli, pca):
    expected = pca.loadings("correlation")
    for name in ("out.csv", "out.parquet", "out.nc"):
        cli("inspect", "model.npz", "--loadings", "correlation", "-o", name)
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet").set_index("feature"), expected)
    escaped = expected.rename({"=1+1": "'=1+1"})
    pd.testing.assert_frame_equal(pd.read_csv("out.csv", index_col=0), escaped)
    found = xarray.load_dataset("out.nc")["loadings"]
    assert found["feature"].values.tolist() == NAMES
    np.testing.assert_array_equal(found.transpose("feature", "component"), expected)


def test_tables_of_loadings_need_no_pandas(pca):
    Path("pandas.py").write_text("raise ModuleNotFoundError")  # found before the real one
    words = ["inspect", "model.npz", "--loadings", "weight", "-o", "out.csv"]
    subprocess.run([sys.executable, "-m", "streampca", *words], check=True)
    np.testing.assert_allclose(pd.read_csv("out.csv", index_col=0), pca.components_.T)


def test_loadings_of_a_grid_are_maps_or_rows_with_coordinates(cli, fields):
    cli("fit", "fields.nc", "--key", "sst", "-k", 2, "-o", "model.npz")
    expected = streampca.load("model.npz").loadings("regression")
    for name in ("out.nc", "out.csv"):
        cli("inspect", "model.npz", "--loadings", "regression", "-o", name)
    maps = xarray.load_dataarray("out.nc")
    xarray.testing.assert_equal(maps, expected)
    assert maps["lat"].units == "degrees_north"
    table = pd.read_csv("out.csv", index_col=["lat", "lon"])
    np.testing.assert_allclose(table["pc2"].unstack(), expected.sel(component="pc2"))


def test_loadings_of_several_variables_are_a_dataset(cli, fields):
    cli("fit", "fields.nc", "--key", "sst,slp", "-k", 2, "-o", "model.npz")
    expected = streampca.load("model.npz").loadings("correlation")
    for name in ("out.nc", "out.parquet"):
        cli("inspect", "model.npz", "--loadings", "correlation", "-o", name)
    xarray.testing.assert_equal(xarray.load_dataset("out.nc"), expected)
    table = pd.read_parquet("out.parquet")
    assert list(table) == ["variable", "lat", "lon", "station", "pc1", "pc2"]
    for name, rows in table.groupby("variable"):
        np.testing.assert_array_equal(rows["pc1"], expected[name][0].values.ravel())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-o out.csv", "without --loadings"),
        ("--loadings weight --overwrite", "without -o"),
        ("--loadings weight -o out.xlsx", ".csv, .parquet or .nc"),
        ("--loadings weight -o model.npz --overwrite", "overlaps the model"),
        ("--loadings weight -o mine.csv", "--overwrite"),
    ],
)
def test_refusals_change_nothing(cli, pca, words, message):
    TABLE.to_csv("mine.csv")
    assert message in cli("inspect", "model.npz", *words.split(), code=2).stderr
    assert sorted(os.listdir()) == ["mine.csv", "model.npz"]
    assert len(pd.read_csv("mine.csv")) == len(TABLE)


def test_the_partitions_that_changed_are_named(cli):
    nights = [
        ("update", "state", "events", "-k", 2, "-o", "latest.npz"),
        ("transform", "model.npz", "events", "--incremental", "-o", "scores.parquet"),
    ]
    PCA(2).fit(TABLE).save("model.npz")
    for day in (1, 2):
        (TABLE * day).assign(day=day).to_parquet("events", partition_cols="day")
        for words in nights:
            assert f"{day - 1} unchanged" in (printed := cli(*words).stdout)
            assert f"\n  added: day={day}\n" in printed


@pytest.mark.parametrize("name", main.commands)
def test_help_lists_every_flag_under_a_heading_and_ends_with_a_valid_example(cli, name):
    command, printed = main.commands[name], cli(name, "--help").stdout
    flags = [flag for option in command.params for flag in option.opts if flag.startswith("--")]
    assert all(flag in printed for flag in flags)
    assert "Output:" in printed
    *_, heading, example = printed.splitlines()
    program, example_name, *words = shlex.split(example)
    assert (heading, program, example_name) == ("Example:", "streampca", name)
    command.make_context(name, words)
