"""What the commands print, and where they can be called from."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

import streampca
from streampca.cli.commands import main
from tests.reference import assert_right, correlated

X = correlated(200, 3)
NASTY = "a\x1b]0;title\x07\x1b[2J\x9b31m\r\nforged\u202e"
CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]|^forged", re.MULTILINE)


@pytest.mark.parametrize(
    ("words", "code"),
    [
        (["inspect", "m.npz"], 0),
        (["drift", "m.npz", "moved.parquet"], 3),
        (["fit", "text.parquet", "-o", "n.npz"], 0),  # a note names the column that is left out
        (["fit", "gap.parquet", "-o", "n.npz"], 2),
        (["fit", "x.parquet", "--columns", "other", "-o", "n.npz"], 2),
        (["fit", "cell.csv", "--columns", "b,c", "-o", "n.npz"], 2),
        (["fit", f"{NASTY}.npy", "-o", "n.npz"], 2),
        (["transform", "m.npz", "x.parquet", "-o", "a\x1b(0.csv"], 0),
        (["inspect", "m.npz", NASTY], 2),
    ],
)
def test_control_characters_are_shown_as_escapes(cli, words, code):
    table = pd.DataFrame(X, columns=[NASTY, "b", "c"])
    table.to_parquet("x.parquet")
    for name, column in {
        "moved": table[NASTY] + 99,
        "text": "word",
        "gap": table.b.shift(),
    }.items():
        table.assign(**{NASTY: column}).to_parquet(f"{name}.parquet")
    pd.DataFrame({"b": [1, 2, 3, "\x1b[2J"], "c": 4}).to_csv("cell.csv", index=False)
    cli("fit", "x.parquet", "-o", "m.npz")
    result = CliRunner().invoke(main, words, color=True)  # as a terminal, where nothing is stripped
    assert result.exit_code == code, result.output
    assert not CONTROL.search(result.output)
    assert r"\x1b" in result.output


def test_json_keeps_names_exactly(cli):
    pd.DataFrame(X, columns=[NASTY, "b\x7f", "é"]).to_parquet("x.parquet")
    printed = cli("fit", "x.parquet", "-o", "m.npz", "--json").stdout
    assert json.loads(printed)["feature_names"] == [NASTY, "b\x7f", "é"]
    assert not CONTROL.search(printed)


def test_a_command_runs_off_the_main_thread():
    np.save("x.npy", X)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(main, ["fit", "x.npy", "-o", "m.npz"], standalone_mode=False).result()
    assert_right(streampca.load("m.npz"), X)


@pytest.mark.parametrize(
    ("flags", "dims"),
    [
        ([], ["time"]),
        (["--sample-dims", "lat,lon"], ["lat", "lon"]),
        (["--columns", "0,3"], ["time"]),
    ],
)
def test_every_summary_names_the_row_dimensions(cli, flags, dims):
    values = np.random.default_rng(0).standard_normal((3, 4, 9))
    xr.Dataset({"sst": (("lat", "lon", "time"), values)}).to_netcdf("x.nc")
    commands = [
        ["fit", "x.nc", "-o", "m.npz", "--overwrite", *flags],
        ["inspect", "m.npz"],
        ["accumulate", "x.nc", "-o", "sums.npz", "--overwrite", *flags],
        ["fit", "sums.npz", "-o", "m.npz", "--overwrite"],
        ["update", "state", "x.nc", "-o", "u.npz", *flags],
    ]
    for words in commands:
        assert f"Dimensions taken as rows: {', '.join(dims)}\n" in cli(*words).stdout, words
        assert json.loads(cli(*words, "--json").stdout)["sample_dims"] == dims, words
