"""Moments are added only if they took the same values for gaps, and share no rows."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import streampca
from streampca import PCA, StreamPCAError
from streampca.errors import InputError


def test_moments_with_other_na_values_are_not_added(cli):
    rng = np.random.default_rng(0)

    def moments(na_values):
        rows = streampca.open(rng.normal(size=(9, 3)), na_values=na_values)
        return streampca.Moments.of(rows, missing="mean")

    marked, unmarked = moments([-999, -1]), moments(None)
    assert streampca.PCA().fit(marked + moments([-1, -999])).n_samples_seen_ == 18
    with pytest.raises(InputError, match="different na_values"):
        marked + unmarked
    marked.save("a.npz")
    unmarked.save("b.npz")
    assert "different na_values" in cli("fit", "a.npz", "b.npz", "-o", "m.npz", code=2).output


def test_moments_of_filters_on_dates_and_text_merge_only_if_no_row_is_in_both():
    days = pd.date_range("2025-01-25", periods=12)
    cities = ["Oslo", "Bergen", "Bodø"] * 4
    table = pd.DataFrame({"a": np.arange(12.0) ** 2, "day": days, "city": cities})
    table.to_parquet("table.parquet")
    rows = {
        "day<2025-02-01": days < "2025-02-01",
        "day>=2025/2/1": days >= "2025-02-01",
        "day>2025-01-30": days > "2025-01-30",
        "day==2025-01": days.month == 1,
        "day==2025-02": days.month == 2,
        "city==Oslo": table.city == "Oslo",
        "city!=Oslo": table.city != "Oslo",
        "city in Bergen,Bodø": table.city != "Oslo",
    }
    names = {where: f"{number}.npz" for number, where in enumerate(rows)}
    for where, name in names.items():
        streampca.Moments.of(streampca.open("table.parquet", where=where)).save(name)
        assert "Oslo" not in str(np.load(name)["header"])
    merged = set()
    for pair in combinations(rows, 2):
        try:
            streampca.Moments.of([names[where] for where in pair])
        except InputError as error:
            assert "counted twice" in str(error)
        else:
            assert not (rows[pair[0]] & rows[pair[1]]).any()
            merged.add(pair)
    assert merged == {
        ("day<2025-02-01", "day>=2025/2/1"),
        ("day==2025-01", "day==2025-02"),
        ("city==Oslo", "city!=Oslo"),
        ("city==Oslo", "city in Bergen,Bodø"),
    }


@pytest.mark.parametrize(("second", "rows"), [("site>east", 60), ("site>=east", None)])
def test_one_text_and_those_after_it_share_no_row(cli, second, rows):
    values = np.random.default_rng(0).normal(size=(60, 2))
    table = pd.DataFrame(values, columns=["a", "b"]).assign(site=["east", "north", "west"] * 20)
    table.to_parquet("sites.parquet")
    cli("accumulate", "sites.parquet", "--where", "site==east", "-o", "first.npz")
    cli("accumulate", "sites.parquet", "--where", second, "-o", "second.npz")
    if rows:
        assert PCA(1).fit(["first.npz", "second.npz"]).n_samples_ == rows
    else:
        with pytest.raises(StreamPCAError, match="counted twice"):
            PCA(1).fit(["first.npz", "second.npz"])
