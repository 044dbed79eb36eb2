"""Loadings with their features' labels: as a table, as maps, or for the terminal."""

from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.schema import Schema
from streampca.errors import MissingExtraError
from streampca.fs.failures import extra
from streampca.results.loadings import loadings_of
from streampca.results.model import FittedModel

# What fits on a screen.
_BRIEF_COMPONENTS, _BRIEF_FEATURES = 8, 32


def labelled(fitted: FittedModel, kind: str) -> Any:
    """Return maps where the features lie on a grid, and else a DataFrame."""
    if fitted.schema.is_gridded:
        return maps(fitted, kind)
    try:
        import pandas
    except ModuleNotFoundError as error:
        raise MissingExtraError("loadings returns a DataFrame: pip install pandas.") from error
    features = pandas.Index(map(fitted.schema.label, range(fitted.schema.width)), name="feature")
    values = loadings_of(fitted.model, fitted.options, kind)
    return pandas.DataFrame(values.T, index=features, columns=fitted.score_names)


def maps(fitted: FittedModel, kind: str) -> Any:
    """Return one map for each component, as a DataArray or for several variables a Dataset."""
    with extra("grids", "Maps of the components"):
        from streampca.formats.arrays.grids import as_maps
    values = loadings_of(fitted.model, fitted.options, kind)
    return as_maps(values, features_of(fitted, kind), fitted.score_names)


def features_of(fitted: FittedModel, kind: str) -> Schema:
    """Return the features, with their units only if loadings of this kind are in those."""
    return fitted.rebuilt_schema if kind == "regression" else fitted.schema.without_units()


def described(fitted: FittedModel, kind: str, *, briefly: bool) -> dict[str, Any]:
    """Return the loadings as plain JSON values, one row a feature, with None for NaN.

    `briefly` keeps only the first components, and the features that stand out in them.
    """
    values = loadings_of(fitted.model, fitted.options, kind)
    features = np.arange(fitted.schema.width)
    if briefly:
        values = values[:_BRIEF_COMPONENTS]
        features = _standing_out(values) if len(features) > _BRIEF_FEATURES else features
    rows = values[:, features].T
    return {
        "kind": kind,
        "components": fitted.score_names[: len(values)],
        "features": [fitted.schema.label(feature) for feature in features.tolist()],
        "values": np.where(np.isnan(rows), None, rows).tolist(),  # type: ignore[call-overload]
    }


def _standing_out(values: Array) -> Array:
    """Return the features that are largest in each component, those of the first one first."""
    each = _BRIEF_FEATURES // len(values)
    largest = np.argsort(-np.abs(values), axis=1, kind="stable")[:, :each]
    return np.array(list(dict.fromkeys(largest.ravel())))
