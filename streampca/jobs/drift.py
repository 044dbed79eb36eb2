"""Drift: new data, moments or another model against a reference."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.model.clipping import Clamp
from streampca.core.model.drift import Comparison, Drift, Thresholds
from streampca.core.model.options import Options
from streampca.core.model.projection import Projection
from streampca.core.model.scaling import Scaling
from streampca.core.tiles import Array
from streampca.data.align import align
from streampca.data.options import Input
from streampca.data.schema import Schema
from streampca.data.source import Source
from streampca.engine.resources import Resources
from streampca.errors import InputError
from streampca.formats.listing import Listing
from streampca.formats.opening import listed_input
from streampca.fs.locations import Location
from streampca.jobs.accumulate import already_accumulated
from streampca.jobs.fit import fit_moments, fit_source
from streampca.jobs.map_rows import RowMap, summarise
from streampca.jobs.project import open_for, plain_fields
from streampca.results.model import FittedModel
from streampca.results.moments import Accumulated
from streampca.store import archive
from streampca.store.model import read_model

# Fitted beyond the reference's count, to catch an axis that has only slipped down the order.
_SPARE_COMPONENTS = 10
# Up to this many features, all the components cost no more than some.
_FEW_FEATURES = 256
# Heavy tails matter in the strong components, and this many are enough to show them.
_TAIL_COMPONENTS = 10
# The arrays of a Model that have a value for each feature, along their last axis.
_PER_FEATURE = (
    "components",
    "mean",
    "mean_rest",
    "scale",
    "column_mean",
    "column_variance",
    "column_spread",
    "empty",
    "bounds",
    "unclipped_mean",
)


@dataclass(frozen=True, kw_only=True)
class _Current:
    """What is compared with the reference, with its features in the reference's order."""

    fitted: FittedModel
    moments: Accumulated | None = None  # if the whole covariance is known
    source: Source | None = None  # if the rows are at hand


def drift(
    reference: FittedModel, other: FittedModel | Input, thresholds: Thresholds, resources: Resources
) -> Drift:
    """Compare data, moments or another model with the reference."""
    current = _current(reference, other, resources)
    comparison = Comparison(
        reference=reference.model,
        current=current.fitted.model,
        covariance=_covariance(current),
        names=reference.feature_labels,
        centred=reference.options.center,
        thresholds=thresholds,
    )
    found, source = comparison.judge(), current.source
    if found.drifted and source is not None and source.capabilities.rereadable:
        # Before raising an alarm, it is worth a pass to see whether heavy tails explain it.
        return comparison.judge(_tails(current.fitted, source, resources))
    return found


def _current(reference: FittedModel, other: FittedModel | Input, resources: Resources) -> _Current:
    """Return the other model, or fit one to the new rows or moments."""
    if isinstance(other, FittedModel):
        return _Current(fitted=_aligned(reference, other))
    given = listed_input(other)
    model_file = _lone_model_file(given)
    if model_file is not None:
        return _Current(fitted=_aligned(reference, read_model(model_file)))

    schema = _in_reference_scale(reference)
    moments = already_accumulated(given, "error", None)
    if moments is not None:
        if reference.options.clip is not None:
            raise InputError(
                "The reference was fitted with clip (--clip), and rows that are already summed "
                "cannot be capped. Compare it with the data."
            )
        as_fitted = replace(moments, schema=reference.schema, reading=reference.reading)
        scatter = moments.scatter_aligned_with(as_fitted, "the moments", "the model")
        moments = Accumulated(scatter=scatter, schema=schema, reading=reference.reading)
        # Summed rows bring their own policy for gaps.
        options = _options(reference, moments.count, missing="error")
        fitted = fit_moments(moments, options, resources, passes=0)
        return _Current(fitted=fitted, moments=moments)

    source = replace(open_for(reference, given), schema=schema)
    weighted = given.reading.weights is not None or reference.reading.weights is not None
    options = _options(reference, source.rows, missing=reference.options.missing)
    clamp = None
    if reference.model.bounds is not None:
        clamp = Clamp.of_model(reference.model, options.missing)
    fitted, moments = fit_source(source, given.reading, options, resources, weighted, clamp=clamp)
    if clamp:
        fitted = replace(fitted, model=clamp.of_stored_values(fitted.model))
    return _Current(fitted=fitted, moments=moments, source=source)


def _lone_model_file(given: Input) -> Location | None:
    """Return the input's one file, if that holds a model."""
    if not isinstance(given.data, Listing) or len(given.data.files) != 1:
        return None
    (file,) = given.data.files
    # A listing calls every archive of ours "moments".
    is_model = file.kind == "moments" and archive.kind_of(file.location) == "model"
    return file.location if is_model else None


def _in_reference_scale(reference: FittedModel) -> Schema:
    """Return a schema that scales new rows as the reference does, so a change of spread shows."""
    model = reference.model
    return replace(reference.schema, weights=np.where(model.empty, 0.0, 1 / model.scale))


def _options(reference: FittedModel, rows: float | None, *, missing: str) -> Options:
    """Return the options for a model of the new rows."""
    model, width = reference.model, reference.schema.width
    most = min(int(np.count_nonzero(~model.empty)), int(rows or width))
    # What missing="model" expects in a gap depends on the count, so both fits take the same.
    spare = 0 if missing == "model" else _SPARE_COMPONENTS
    count = max(min(len(model.components) + spare, most), 1)
    return Options(
        n_components=None if spare and width <= _FEW_FEATURES else count,
        center=reference.options.center,
        missing=missing,
    )


def _covariance(current: _Current) -> Array | None:
    """Return the covariance of the new rows in the reference's scale, if it is known."""
    if current.moments is None:
        return None
    schema = current.fitted.schema
    scaling = Scaling.of(current.moments.scatter, current.fitted.options, schema.weights)
    covariance = np.zeros((schema.width, schema.width))
    covariance[np.ix_(scaling.live, scaling.live)] = scaling.matrix()
    return covariance


def _tails(current: FittedModel, source: Source, resources: Resources) -> float:
    """Return how much more the squares of the leading scores vary than Gaussian ones do."""
    leading = replace(
        current.model,
        components=current.model.components[:_TAIL_COMPONENTS],
        explained_variance=current.model.explained_variance[:_TAIL_COMPONENTS],
    )
    dtype = np.dtype(np.float64)
    project = Projection.of_model(leading, current.options.missing, whiten=True, dtype=dtype)
    row_map = RowMap(
        label="tails",
        source=source,
        function=partial(_squared, project),
        fields=plain_fields(tuple(current.score_names[:_TAIL_COMPONENTS])),
        dtype=dtype,
        matrix_cells=leading.components.size,
    )
    squares = summarise(row_map, resources)
    variance = float(squares.squares.max()) / (squares.weight - 1)
    return max(variance / 2, 1.0)  # the square of a standard Gaussian has variance 2


def _squared(project: Projection, values: Any) -> Array:
    return project(values) ** 2


def _aligned(reference: FittedModel, other: FittedModel) -> FittedModel:
    """Return the other model with its features in the reference's order."""
    if _preparation(reference) != _preparation(other):
        raise InputError(
            "The two models differ in center, standardize, clip or preprocess, so their axes "
            "cannot be compared. Fit both in the same way, or compare the reference with the data."
        )
    order = align(other.schema, reference.schema, "the other model", "the reference", to_add=True)
    if order is None:
        return other
    arrays = {name: getattr(other.model, name) for name in _PER_FEATURE}
    reordered = {name: array[..., order] for name, array in arrays.items() if array is not None}
    return replace(other, model=replace(other.model, **reordered), schema=reference.schema)


def _preparation(fitted: FittedModel) -> tuple[object, ...]:
    options = fitted.options
    return options.center, options.standardize, options.clip, fitted.reading.preprocess_name
