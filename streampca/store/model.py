"""The model file. Format version 3 added `clip`, and the arrays that go with it."""

from collections.abc import Mapping
from typing import Any

from streampca.core.model.model import Model
from streampca.core.model.options import Options
from streampca.fs.locations import Location
from streampca.fs.outputs import OutputFile
from streampca.results.model import FittedModel
from streampca.store import archive
from streampca.store.reading import decode_reading, encode_reading
from streampca.store.schema import decode_schema, encode_schema

KIND = "model"
# The options that every version stores. `Options` checks their values.
_OPTIONS = ("n_components", "center", "standardize", "whiten", "missing", "solver")


def save_model(fitted: FittedModel, target: Location) -> None:
    """Write a model where there is nothing, or an earlier model."""
    write_model(fitted, archive.replacing(KIND, target))


def write_model(fitted: FittedModel, target: Location | OutputFile) -> None:
    """Write a model, all or nothing."""
    features, arrays = encode_schema(fitted.schema)
    header = {
        "features": features,
        "reading": encode_reading(fitted.reading),
        "options": encode_options(fitted.options),
    }
    archive.save(target, KIND, header, arrays | _encode_numbers(fitted.model))


def read_model(source: Location) -> FittedModel:
    """Read a model file of any released version."""
    with archive.opened(source, KIND) as file:
        schema = decode_schema(file.header["features"], file.arrays, file.version)
        options = _decode_options(file.header["options"])
        return FittedModel(
            model=_decode_numbers(file.arrays, schema.width, clipped=options.clip is not None),
            options=options,
            schema=schema,
            reading=decode_reading(file.header["reading"], file.version),
        )


def encode_options(options: Options) -> dict[str, Any]:
    """Return the options of a fit as JSON values. `clip` is there only if it is set."""
    encoded = {name: getattr(options, name) for name in _OPTIONS}
    return encoded if options.clip is None else encoded | {"clip": options.clip}


def _decode_options(stored: Mapping[str, Any]) -> Options:
    return Options(**{name: stored[name] for name in _OPTIONS}, clip=stored.get("clip"))


def _encode_numbers(model: Model) -> dict[str, Any]:
    numbers = {
        "components": model.components,
        "explained_variance": model.explained_variance,
        "mean": model.mean,
        "mean_rest": model.mean_rest,
        "scale": model.scale,
        "column_mean": model.column_mean,
        "column_variance": model.column_variance,
        "column_spread": model.column_spread,
        "empty": model.empty,
        "residual": model.residual,
        "next_variance": model.next_variance,
        "variance_error": model.variance_error,
        "n_samples": model.n_samples,
        "n_rows": model.n_rows,
        "most_components": model.most_components,
        "rows_dropped": model.rows_dropped,
        "cells_filled": model.cells_filled,
        "solver": model.solver,
        "passes": model.passes,
    }
    if model.bounds is None:
        return numbers
    return numbers | {"bounds": model.bounds, "unclipped_mean": model.unclipped_mean}


def _decode_numbers(arrays: archive.Arrays, width: int, *, clipped: bool) -> Model:
    count = arrays.read("explained_variance").size
    if not 1 <= count <= width:
        raise ValueError(f"it has {count:,} components of {width:,} features")
    return Model(
        components=arrays.finite("components", (count, width)),
        explained_variance=arrays.finite("explained_variance", (count,)),
        mean=arrays.finite("mean", (width,)),
        mean_rest=arrays.finite("mean_rest", (width,)),
        scale=arrays.read("scale", (width,), "f"),
        column_mean=arrays.finite("column_mean", (width,)),
        column_variance=arrays.read("column_variance", (width,), "f"),
        column_spread=arrays.read("column_spread", (width,), "f"),
        empty=arrays.read("empty", (width,), "b"),
        residual=arrays.read("residual", (3,), "f"),
        next_variance=arrays.number("next_variance"),
        variance_error=arrays.number("variance_error"),
        n_samples=arrays.number("n_samples"),
        n_rows=arrays.count("n_rows"),
        most_components=arrays.count("most_components"),
        rows_dropped=arrays.count("rows_dropped"),
        cells_filled=arrays.count("cells_filled"),
        solver=arrays.text("solver"),
        passes=arrays.count("passes"),
        bounds=arrays.read("bounds", (2, width), "f") if clipped else None,
        unclipped_mean=arrays.finite("unclipped_mean", (width,)) if clipped else None,
    )
