"""Stored files hold every field by a name of their own, and what does not fit is refused."""

import io
import json
import zipfile
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import streampca
from streampca import PCA, Moments, StreamPCAError
from streampca.core.model.model import Model
from streampca.core.model.options import Options
from streampca.core.stats.scatter import Scatter
from streampca.data.options import ReadOptions
from streampca.data.schema import Coordinate, Grid, Quantity, Schema, Table, Variables
from streampca.fs.locations import Location
from streampca.store.model import read_model
from streampca.store.reading import decode_reading, encode_reading
from tests.reference import correlated

X = correlated(50, 4)
# A new field needs a place in streampca/store, and a value for the files that lack it.
FIELDS = {
    Model: """components explained_variance mean mean_rest scale column_mean column_variance
        column_spread empty residual next_variance variance_error n_samples n_rows most_components
        rows_dropped cells_filled solver passes bounds unclipped_mean""",
    Scatter: """weight rows mean mean_rest products unit noise measured_error empty gap_cells
        gap_weight seen_weight missing dropped first_row gap_cross gap_pairs in_float32
        unshifted""",
    Options: "n_components center standardize whiten missing solver clip",
    ReadOptions: """columns exclude keep key sample_dims weights feature_weights preprocess
        na_values absent storage_options sep decimal encoding skip_rows header totals_over_chosen
        inherited where mask labelled""",
    Schema: "width names layout quantity weights subset preprocessed totals_width",
    Table: "other_columns",
    Grid: "dims coords row_dims name attrs scalars",
    Coordinate: "dims values units attrs",
    Variables: "members",
    Quantity: "name units",
}


@pytest.mark.parametrize("record", FIELDS)
def test_no_field_is_unknown_to_the_encoders(record):
    assert {field.name for field in fields(record)} == set(FIELDS[record].split())


def test_read_options_survive():
    reading = ReadOptions(na_values=[-1, 2**60 + 1], absent="gap", totals_over_chosen=True)
    back = decode_reading(json.loads(json.dumps(encode_reading(reading))), 2)
    assert (back.na_values, back.absent, back.totals_over_chosen) == ((-1, 2**60 + 1), "gap", True)


def test_units_and_row_dimensions_survive():
    coords = {"lat": ("lat", [0.0, 10.0], {"units": "degrees_north"})}
    cube = xr.DataArray(X.reshape(50, 2, 2), coords, ("time", "lat", "lon"), attrs={"units": "K"})
    PCA(2).fit(cube).save("m.npz")
    schema = read_model(Location.of("m.npz")).schema
    assert (schema.quantity.units, schema.grid.row_dims) == ("K", ("time",))
    assert schema.grid.coords["lat"].units == "degrees_north"
    assert np.load("m.npz")["format_version"] == 3


def npy(values):
    np.save(stream := io.BytesIO(), values)
    return stream.getvalue()


def huge_header():
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**7, 10**7)}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), header)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (huge_header(), "declares the shape"),
        (npy(np.zeros(3)), r"has the shape \(3,\), not \(4,\)"),
        (npy(np.array(list("abcd"))), "not float64"),
        (npy(np.zeros(4, np.float16)), "not float64"),
        (npy(np.full(4, np.nan)), "not finite"),
        (None, "lacks the array"),
    ],
    ids=["huge", "shape", "text", "narrow", "nan", "absent"],
)
@pytest.mark.parametrize("kind", ["model", "moments"])
def test_arrays_that_do_not_fit_are_named(kind, content, message):
    (PCA(2).fit(X) if kind == "model" else Moments.of(X)).save("good.npz")
    with zipfile.ZipFile("good.npz") as good, zipfile.ZipFile("bad.npz", "w") as bad:
        for name in good.namelist():
            if name != "mean_rest.npy":
                bad.writestr(name, good.read(name))
            elif content:
                bad.writestr(name, content)
    with pytest.raises(StreamPCAError, match=f"bad.npz.*{message}"):
        (streampca.load if kind == "model" else Moments.load)("bad.npz")


@pytest.mark.parametrize(
    ("section", "name", "value"),
    [("features", "names", ["a", "b", "c", 4]), ("reading", "sep", 1), ("features", "dims", [[]])],
)
def test_a_header_with_another_type_is_named(section, name, value):
    PCA(2).fit(X).save("good.npz")
    arrays = dict(np.load("good.npz"))
    header = json.loads(arrays["header"].item())
    header[section][name] = value
    np.savez("bad.npz", **arrays | {"header": json.dumps(header)})
    with pytest.raises(StreamPCAError, match=f'bad.npz.*"{name}" cannot be'):
        streampca.load("bad.npz")


def test_save_replaces_its_own_kind_and_empty_files_only():
    pca = PCA(2).fit(X)
    Path("m.npz").touch()
    pca.save("m.npz"), pca.save("m.npz")
    with pytest.raises(StreamPCAError, match="is not a streampca moments file"):
        Moments.of(X).save("m.npz")
    np.testing.assert_array_equal(streampca.load("m.npz").components_, pca.components_)
