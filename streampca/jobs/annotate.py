"""Filling an AnnData with a model's results, as `scanpy.pp.pca` does."""

import numpy as np

from streampca.data.options import Input
from streampca.engine.resources import Resources
from streampca.errors import InputTypeError
from streampca.formats.arrays.groups.annotations import VAR_NAMES, frame_labels
from streampca.jobs.project import transform
from streampca.results import annotations
from streampca.results.model import FittedModel


def annotate(fitted: FittedModel, given: Input, resources: Resources) -> None:
    """Set `obsm["X_pca"]`, `varm["PCs"]` and `uns["pca"]`. A refusal changes nothing."""
    cells = given.data
    if not all(hasattr(cells, slot) for slot in ("obsm", "varm", "uns")):
        raise InputTypeError(
            f"annotate fills an AnnData, and was given a {type(cells).__name__}. To write one "
            'from other data, use write_scores(X, "scores.h5ad").'
        )
    given.reading.refuse("annotate", "an AnnData that is filled whole", "where", "mask", "keep")
    scores = np.asarray(transform(fitted, given, resources))
    var = frame_labels(cells.var, own=VAR_NAMES)
    loadings = annotations.loadings_of_genes(fitted, var, cells.n_vars)
    cells.obsm[annotations.SCORES] = scores
    if loadings is None:  # those of an earlier model would pass for this one's
        cells.varm.pop(annotations.LOADINGS, None)
    else:
        cells.varm[annotations.LOADINGS] = loadings
    cells.uns[annotations.SUMMARY] = annotations.summary_for_scanpy(fitted, var)
