"""Noticing that scanpy has already taken the logarithm of the counts in an AnnData."""

from math import prod
from typing import Any

import numpy as np

from streampca.core.tiles import Array, densify
from streampca.data.options import ReadOptions
from streampca.errors import InputError

_VALUES_LOOKED_AT = 4096


def takes_x_for_counts(reading: ReadOptions) -> bool:
    """Tell whether the logarithm of X is to be taken, only because no matrix was named."""
    return reading.key is None and reading.preprocess_name in ("log1p", "lognorm")


def refuse_logged(matrix: Any, uns: Any, subject: str) -> None:
    """Refuse an X that scanpy has marked as logged.

    The mark stays if the counts are put back, so some of the first values must be fractions too.
    """
    if "log1p" in uns and np.nansum(_first_values(matrix) % 1):
        raise InputError(
            f'{subject}: X holds fractions and uns has "log1p", so its logarithm has been taken '
            "already, but preprocess needs counts. Name the layer of counts with key (--key), or "
            '"X" if that does hold them. To fit X as it is, leave out preprocess.'
        )


def _first_values(matrix: Any) -> Array:
    """Return the first rows of an array of any library, or the first values of a sparse group."""
    if not hasattr(matrix, "shape"):
        matrix = matrix["data"]
    first = matrix[: _VALUES_LOOKED_AT // max(prod(matrix.shape[1:]), 1) + 1]
    first = first.compute() if hasattr(first, "compute") else first
    return densify(first) if hasattr(first, "toarray") else np.asarray(first)
