"""Drift: new data, moments or another model against a reference."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.model.drift import Drift, Thresholds, compare
from streampca.core.model.options import Options
from streampca.core.model.projection import Projection
from streampca.core.model.scaling import Scaling
from streampca.core.tiles import Array
from streampca.data.align import align
from streampca.data.options import Input
from streampca.data.source import (
    Source,
)
from streampca.engine.resources import Resources
from streampca.errors import InputError
from streampca.formats.listing import Listing
from streampca.formats.opening import listed_input
from streampca.jobs.accumulate import already_accumulated
from streampca.jobs.fit import fit_moments, fit_source
from streampca.jobs.map_rows import RowMap, summarise
from streampca.jobs.project import open_for
from streampca.results.model import FittedModel
from streampca.results.moments import Accumulated
from streampca.store import archive
from streampca.store.model import read_model

_SPARE_COMPONENTS = 10


def drift(
    reference: FittedModel, current: FittedModel | Input, limits: Thresholds, resources: Resources
) -> Drift:
    moments = source = None
    if isinstance(current, Input):
        current, moments, source = _fitted_alike(reference, listed_input(current), resources)
    else:
        current = _aligned(reference, current)
    covariance = None
    if moments is not None:
        scaling = Scaling.of(moments.scatter, current.options, current.schema.weights)
        covariance = np.zeros((reference.schema.width,) * 2)
        covariance[np.ix_(scaling.live, scaling.live)] = scaling.matrix()
    names, centred = reference.feature_labels, reference.options.center
    judge = partial(compare, reference.model, current.model, covariance, names, centred, limits)
    found = judge()
    if found.drifted and source and source.capabilities.rereadable:
        return judge(_tails(current, source, resources))
    return found


def _tails(current: FittedModel, source: Source, resources: Resources) -> float:
    """Before raising an alarm, see how far the leading scores are from Gaussian."""
    project = Projection.of_model(current.model, current.options.missing, True, np.dtype(float))
    project = replace(project, matrix=np.ascontiguousarray(project.matrix[:, :_SPARE_COMPONENTS]))
    names, size = current.score_names[: project.width], project.matrix.size
    row_map = RowMap("tails", source, partial(_squared, project), names, project.dtype, size)
    squares = summarise(row_map, resources)
    return max(float(squares.squares.max()) / (squares.weight - 1) / 2, 1.0)


def _squared(project: Projection, values: Any) -> Array:
    return project(values) ** 2


def _fitted_alike(
    reference: FittedModel, given: Input, resources: Resources
) -> tuple[FittedModel, Accumulated | None, Source | None]:
    """A model of the new data in the reference's scale, so that a change of spread shows."""
    data, model = given.data, reference.model
    lone = data.files[0] if isinstance(data, Listing) and len(data.files) == 1 else None
    if lone and lone.kind == "moments" and archive.kind_of(lone.location) == "model":
        return _aligned(reference, read_model(lone.location)), None, None
    schema = replace(reference.schema, weights=np.where(model.empty, 0.0, 1 / model.scale))

    def options(rows: float | None) -> Options:
        most = min(int(np.count_nonzero(~model.empty)), int(rows or schema.width))
        count = min(len(model.components) + _SPARE_COMPONENTS, most)
        # With few features all are cheap, and cannot be more than the rows allow.
        wanted = None if schema.width <= 256 else max(count, 1)
        return Options(wanted, reference.options.center, missing=reference.options.missing)

    if (moments := already_accumulated(given, "error", None)) is not None:
        like = Accumulated(
            scatter=moments.scatter, schema=reference.schema, reading=reference.reading
        )
        moments = Accumulated(
            scatter=moments.scatter_aligned_with(like, "the moments", "the model"),
            schema=schema,
            reading=reference.reading,
        )
        return fit_moments(moments, options(moments.count), resources, 0), moments, None
    source = replace(open_for(reference, given), schema=schema)
    weighted = given.reading.weights is not None or reference.reading.weights is not None
    return *fit_source(source, given.reading, options(source.rows), resources, weighted), source


def _aligned(reference: FittedModel, current: FittedModel) -> FittedModel:
    settings = [
        (f.options.center, f.options.standardize, f.reading.preprocess_name)
        for f in (reference, current)
    ]
    if settings[0] != settings[1]:
        raise InputError(
            "The two models differ in center, standardize or preprocess, so their axes cannot be "
            "compared. Fit both in the same way, or compare the reference with the data."
        )
    order = align(current.schema, reference.schema, "the other model", "the reference", to_add=True)
    if order is None:
        return current
    per_feature = (
        "components",
        "mean",
        "mean_rest",
        "scale",
        "column_mean",
        "column_variance",
        "column_spread",
        "empty",
    )
    reordered = {name: getattr(current.model, name)[..., order] for name in per_feature}
    return replace(current, model=replace(current.model, **reordered), schema=reference.schema)
