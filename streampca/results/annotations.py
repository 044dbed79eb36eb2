"""What a model adds to an AnnData, under the names that `scanpy.pp.pca` gives it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.labels import RowLabels
from streampca.results.model import FittedModel

SCORES, LOADINGS, SUMMARY = "X_pca", "PCs", "pca"  # in obsm, varm and uns


def summary_for_scanpy(fitted: FittedModel, var: RowLabels) -> dict[str, Any]:
    """Return `uns["pca"]`."""
    flags = _flags(fitted.reading.columns, var)
    params: dict[str, Any] = {
        "zero_center": fitted.options.center,
        "use_highly_variable": flags == ["highly_variable"],
    }
    if len(flags) == 1:
        params["mask_var"] = flags[0]
    return {
        "params": params,
        "variance": np.array(fitted.model.explained_variance),
        "variance_ratio": fitted.model.explained_variance_ratio,
        **fitted.ids(),
    }


def loadings_of_genes(fitted: FittedModel, var: RowLabels, length: int) -> Array | None:
    """Return `varm["PCs"]` for so many genes, with zeros for those that the model does not use.

    It is None if the model's features are no genes of `var`.
    """
    schema = fitted.schema
    if schema.names:
        genes, features = _matched(fitted, var, length)
    elif schema.stored.width == length:
        features = np.arange(schema.width)
        genes = schema.subset.positions if schema.subset else features
    else:
        return None
    loadings = np.zeros((length, len(fitted.model.components)))
    loadings[genes] = fitted.model.components.T[features]
    return loadings if len(genes) else None


def _matched(fitted: FittedModel, var: RowLabels, length: int) -> tuple[Array, Array]:
    """Return the position in `var` and in the model of each gene that both have.

    A symbol may be there twice. Those that the model's choice of columns marks are then matched
    first, and otherwise they are taken in order.
    """
    reading = fitted.reading
    chosen, excluded = _flags(reading.columns, var), _flags(reading.exclude, var)
    table = var.recipe([var.own[0], *dict.fromkeys(chosen + excluded)], 0, length)()

    def marked(flags: Sequence[str]) -> Array:
        is_marked = np.zeros(length, bool)
        for flag in flags:
            is_marked |= np.array(table[flag].to_pylist(), bool)
        return is_marked

    symbols = table[var.own[0]].to_pylist()
    positions: dict[str, list[int]] = {name: [] for name in fitted.schema.names or ()}
    for position in np.lexsort((~marked(chosen), marked(excluded))).tolist():
        if symbols[position] in positions:
            positions[symbols[position]].append(position)
    pairs = [
        (positions[name].pop(0), feature)
        for feature, name in enumerate(fitted.schema.names or ())
        if positions[name]
    ]
    genes, features = np.array(pairs, np.intp).reshape(-1, 2).T
    return genes, features


def _flags(selectors: Sequence[Any] | None, var: RowLabels) -> list[str]:
    """Return those of a model's `columns` or `exclude` that are fields of `var`."""
    return [selector for selector in selectors or () if selector in var.fields]
