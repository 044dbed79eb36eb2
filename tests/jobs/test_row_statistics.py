"""A row statistic from outside the package is written and sampled by the names of its fields."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from streampca import PCA, StreamPCAError
from streampca.core.model.fields import Field
from streampca.core.row_statistics import registry
from streampca.core.row_statistics.statistic import RowStatistic
from streampca.data.options import Input
from streampca.engine.resources import Resources
from streampca.fs.locations import Location
from streampca.jobs.project import scoring
from streampca.jobs.sample import sample
from streampca.jobs.write import WriteOptions, write
from tests.reference import correlated

X = correlated(500, 4)
DISTANCES = np.linalg.norm(X - X.mean(axis=0), axis=1)
LIMIT = np.quantile(DISTANCES, 0.9)


def flag_and_distance(mean, values):
    distances = np.linalg.norm(values - mean, axis=1)
    return np.column_stack([distances > LIMIT, distances])


def prepare_distance(model, options, alpha):
    return RowStatistic(
        fields=[Field(name="far", is_flag=True), Field(name="distance", limit=LIMIT)],
        compute=partial(flag_and_distance, model.mean),
        matrix_cells=len(model.mean),
    )


@pytest.fixture
def fitted(monkeypatch):
    monkeypatch.setattr(registry, "_STATISTICS", dict(registry._STATISTICS))
    registry.register("distance", prepare_distance)
    return PCA(2).fit(X).model_


def test_it_is_written(fitted):
    request = WriteOptions(outliers=True, statistics=("distance",))
    write(fitted, Input.of(X), Location.of("scores.parquet"), request, Resources())
    table = pd.read_parquet("scores.parquet")
    assert list(table) == ["pc1", "pc2", "t2", "q", "outlier", "far", "distance"]
    assert list(table.select_dtypes(bool)) == ["outlier", "far"]
    np.testing.assert_allclose(table["distance"], DISTANCES)
    np.testing.assert_array_equal(table["far"], DISTANCES > LIMIT)


def test_it_is_sampled(fitted):
    row_map = scoring(fitted, Input.of(X), statistics=["distance", "outliers"])
    drawn = sample(row_map, ["distance", "pc2", "far"], Resources(), size=20)
    assert (len(drawn.even), drawn.rows, drawn.flagged) == (20, 500, {"far": 50})
    np.testing.assert_allclose(drawn.even["distance"], DISTANCES[drawn.even.positions])
    np.testing.assert_array_equal(drawn.worst.positions[:50], np.argsort(-DISTANCES)[:50])


def test_names_cannot_be_unknown_or_taken(fitted):
    with pytest.raises(StreamPCAError, match="only outliers, log_likelihood, distance"):
        scoring(fitted, Input.of(X), statistics=["other"])
    with pytest.raises(StreamPCAError, match="already"):
        registry.register("outliers", prepare_distance)
