"""A few numbers that tell what a model's scores mean, and that an output records.

They are the dot products of one fixed vector with the mean, the scale and the first components.
A digest would not do: another fit of the same rows differs in its last bits, and means the same.
"""

import numpy as np

from streampca.core.model.model import Model
from streampca.core.tiles import Array

# What rebuilt rows record as their axes. They may be the scores of any other model.
NO_AXES = "none"
_MOST_AXES = 32  # which keeps the record short
# Two fits of the same rows agree this well in their means and scales, relative to the spread ...
_SAME_COLUMNS = 1e-5
# ... apart from the rounding of a large mean ...
_MEAN_ROUNDING = 1e-12
# ... and this well in their components, even by an iterative solver.
_SAME_AXIS = 1e-3


def describe_axes(model: Model, *, whiten: bool) -> str:
    """Return the record of a model's axes. Its meaning must not change from release to release."""
    return " ".join(map(str, _marks(model, whiten).tolist()))


def has_axes(model: Model, record: str, *, whiten: bool) -> bool:
    """Tell whether scores with this record mean the same to a model, as far as both have axes."""
    if record == NO_AXES:
        return True
    try:
        theirs = [float(word) for word in record.split()]
    except ValueError:
        return False
    # One of the two may have more components.
    marks = zip(theirs, _marks(model, whiten), _tolerances(model, whiten), strict=False)
    return not any(abs(their - our) > tolerance for their, our, tolerance in marks)


def _marks(model: Model, whiten: bool) -> Array:
    """Return a number for the mean, one for the scale, and one for each of the first axes."""
    probe = np.cos(np.arange(len(model.mean), dtype=np.float64) ** 2)  # follows no pattern
    axes = model.components[:_MOST_AXES] @ probe
    if whiten:
        axes *= np.sqrt(model.explained_variance[:_MOST_AXES])
    return np.array([_finite(model.mean) @ probe, _finite(model.scale) @ probe, *axes])


def _tolerances(model: Model, whiten: bool) -> Array:
    """Return how far each of the marks may be off. A weak axis matters little to the rows."""
    spread = np.sqrt(_finite(model.column_variance).sum())
    of_mean = _SAME_COLUMNS * spread + _MEAN_ROUNDING * np.abs(_finite(model.mean)).sum()
    of_scale = _SAME_COLUMNS * np.linalg.norm(_finite(model.scale))
    deviations = np.sqrt(model.explained_variance[:_MOST_AXES])
    typical_scores = np.ones_like(deviations) if whiten else deviations
    with np.errstate(divide="ignore", invalid="ignore"):  # an axis with no variance is not judged
        of_axes = _SAME_AXIS * deviations[0] / typical_scores
    return np.array([of_mean, of_scale, *of_axes])


def _finite(values: Array) -> Array:
    """Return the values with 0 for the columns that were left out."""
    return np.where(np.isfinite(values), values, 0.0)
