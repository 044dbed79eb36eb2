"""The moments file."""

from typing import Any

import numpy as np

from streampca.core.model.options import MISSING
from streampca.core.stats.scatter import Scatter
from streampca.fs.digests import content_digest
from streampca.fs.locations import Location
from streampca.fs.outputs import OutputFile
from streampca.results.moments import Accumulated
from streampca.store import archive
from streampca.store.fields import check_fields
from streampca.store.reading import decode_reading, encode_reading
from streampca.store.schema import decode_schema, encode_schema

KIND = "moments"


def save_moments(moments: Accumulated, target: Location) -> None:
    """Write moments where there is nothing, or earlier moments."""
    write_moments(moments, archive.replacing(KIND, target))


def write_moments(moments: Accumulated, target: Location | OutputFile) -> None:
    """Write moments, all or nothing."""
    features, arrays = encode_schema(moments.schema)
    header = {
        "features": features,
        "reading": encode_reading(moments.reading),
        "origins": sorted(moments.origins),
    }
    archive.save(target, KIND, header, arrays | _encode_scatter(moments.scatter))


def read_moments(source: Location) -> Accumulated:
    """Read a moments file of any released version."""
    with archive.opened(source, KIND) as file:
        schema = decode_schema(file.header["features"], file.arrays, file.version)
        scatter = _decode_scatter(file.arrays, schema.width, file.version)
        check_fields(file.header, {"origins": list[str]})
        origins = frozenset(file.header["origins"])
        if file.version == 1:
            origins -= {_content_in_version_1(scatter)}
        return Accumulated(
            scatter=scatter,
            schema=schema,
            reading=decode_reading(file.header["reading"], file.version),
            origins=origins,
        )


def _content_in_version_1(scatter: Scatter) -> str:
    """Return the digest that left out the correlations, and so took different rows for copies."""
    return content_digest(np.array([scatter.weight]), scatter.mean, scatter.squares)


def _encode_scatter(scatter: Scatter) -> dict[str, Any]:
    arrays = {
        "weight": scatter.weight,
        "rows": scatter.rows,
        "mean": scatter.mean,
        "mean_rest": scatter.mean_rest,
        "products": scatter.products,
        "unit": scatter.unit,
        "noise": scatter.noise,
        "measured_error": scatter.measured_error,
        "empty": scatter.empty,
        "gap_cells": scatter.gap_cells,
        "gap_weight": scatter.gap_weight,
        "seen_weight": scatter.seen_weight,
        "missing": scatter.missing,
        "dropped": scatter.dropped,
        "first_row": scatter.first_row,
        "in_float32": scatter.in_float32,
        "unshifted": scatter.unshifted,
    }
    if scatter.gap_cross is not None:
        arrays["gap_cross"] = scatter.gap_cross
        arrays["gap_pairs"] = scatter.gap_pairs
    return arrays


def _decode_scatter(arrays: archive.Arrays, width: int, version: int) -> Scatter:
    weight, missing = arrays.number("weight"), arrays.text("missing")
    if not 0 <= weight < np.inf:
        raise ValueError(f"its rows have the weight {weight}")
    if missing not in MISSING:
        raise ValueError(f'it was made with the unknown missing="{missing}"')
    gap_cells = arrays.read("gap_cells", (width,), "iu")
    gap_cross = gap_pairs = None
    columns_with_gaps = int(np.count_nonzero(gap_cells))
    if "gap_cross" in arrays or (missing == "mean" and columns_with_gaps):
        gap_cross = arrays.finite("gap_cross", (width, columns_with_gaps))
        gap_pairs = arrays.finite("gap_pairs", (columns_with_gaps, columns_with_gaps))
    gap_weight = arrays.finite("gap_weight", (width,))
    seen_weight = weight - gap_weight  # all that versions 1 and 2 can tell
    if "seen_weight" in arrays:
        seen_weight = arrays.finite("seen_weight", (width,))
    scatter = Scatter(
        weight=weight,
        rows=arrays.count("rows"),
        mean=arrays.finite("mean", (width,)),
        mean_rest=arrays.finite("mean_rest", (width,)),
        products=arrays.finite("products", (width, width)),
        unit=arrays.finite("unit", (width,)),
        noise=arrays.finite("noise", (width,)),
        measured_error=arrays.finite("measured_error", (width,)),
        empty=arrays.read("empty", (width,), "b"),
        gap_cells=gap_cells,
        gap_weight=gap_weight,
        seen_weight=seen_weight,
        missing=missing,
        dropped=arrays.count("dropped"),
        first_row=arrays.text("first_row"),
        gap_cross=gap_cross,
        gap_pairs=gap_pairs,
        # Version 1 stored only what was summed in full precision.
        in_float32=version > 1 and bool(arrays.read("in_float32", (), "b")),
        unshifted=version > 1 and bool(arrays.read("unshifted", (), "b")),
    )
    _refuse_impossible_sums(scatter)
    return scatter


def _refuse_impossible_sums(scatter: Scatter) -> None:
    """Refuse numbers that no rows could give, on which an eigensolver would fail."""
    products = scatter.products
    # No product exceeds the largest square. The margin is far more than rounding could need.
    most = 2 * (products.diagonal().max() + scatter.noise.max()) + 1
    if (scatter.unit <= 0).any() or max(products.max(), -products.min()) > most:
        raise ValueError("its sums cannot be those of any rows")
