"""From an estimator's public parameters, and the X that it is given, to what the jobs take."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from streampca.api.moments import with_moments_merged
from streampca.core.model.options import Options, check_choice
from streampca.data.align import SCORE_WITH_GAPS
from streampca.data.options import Input, ReadOptions
from streampca.data.schema import Schema
from streampca.engine.resources import Resources
from streampca.errors import InputError
from streampca.formats.arrays.numpy import frame_values
from streampca.formats.objects import is_frame

_SVD_SOLVERS = ("auto", "full", "covariance_eigh", "arpack", "randomized", "tsqr")
_NORMALIZERS = ("auto", "QR", "LU", "none")


def options_of(pca: Any) -> Options:
    """Return the parameters that say what model is wanted, after checking them."""
    return Options(
        n_components=pca.n_components,
        center=pca.center,
        standardize=pca.standardize,
        clip=pca.clip,
        whiten=pca.whiten,
        missing=pca.missing,
        solver=pca.solver,
    )


def resources_of(pca: Any) -> Resources:
    """Return the parameters that say what the work may use, after checking them."""
    return Resources(
        memory_limit=pca.memory_limit,
        n_jobs=pca.n_jobs,
        checkpoint=pca.checkpoint,
        progress=pca.progress,
    )


def check_idle_parameters(pca: Any) -> None:
    """Refuse what scikit-learn and dask-ml would refuse of the parameters that change nothing."""
    check_choice("svd_solver", pca.svd_solver, _SVD_SOLVERS)
    check_choice("power_iteration_normalizer", pca.power_iteration_normalizer, _NORMALIZERS)
    if not isinstance(pca.copy, bool | np.bool_):
        raise InputError(f"copy must be True or False, not {pca.copy!r}.")
    _check_at_least("tol", pca.tol, 0)
    _check_at_least("n_oversamples", pca.n_oversamples, 1)
    if pca.iterated_power != "auto":
        _check_at_least("iterated_power", pca.iterated_power, 0)


def _check_at_least(name: str, value: object, least: int) -> None:
    """Refuse anything but a number of at least this size."""
    if not (isinstance(value, Real) and float(value) >= least):
        raise InputError(f"{name} must be a number of {least} or more, not {value!r}.")


def as_input(X: Any) -> Input:
    """Return what the user passed as the jobs take it."""
    given = Input.of(X)
    return given if isinstance(X, np.ndarray) else with_moments_merged(given)


def checked_input(pca: Any, X: Any, schema: Schema, reading: ReadOptions) -> Input:
    """Return new rows for a fitted estimator, whose data had this schema and reading.

    The inputs that scikit-learn takes are held to its rules on feature names and width.
    """
    # Their check is slow beside a small batch, and an unnamed array of the right width passes it.
    if isinstance(X, np.ndarray) and not schema.names and X.shape[1:] == (schema.width,):
        return Input.of(X)
    # So does a frame with just the fitted columns, and its values are then all that counts.
    if is_frame(X) and reading.leaves_a_matrix_alone and _has_columns(X, schema):
        return Input.of(frame_values(X))
    plain = is_frame(X) or isinstance(X, np.ndarray) or hasattr(X, "tocsr")
    reshaped = schema.subset or reading.columns or reading.exclude or reading.preprocess
    if plain and not reshaped and len(X.shape) == 2:
        try:
            validate_data(pca, X, reset=False, skip_check_array=True)
        except ValueError as error:
            if not _lacks_some_features(X, schema):
                raise InputError(str(error)) from None
            if pca.missing not in ("mean", "model"):  # under these, what it lacks is a gap
                raise InputError(f"{error}{SCORE_WITH_GAPS}") from None
    return as_input(X)


def _lacks_some_features(X: Any, schema: Schema) -> bool:
    """Tell whether X is a frame that has some of the named features, but not all."""
    features = set(schema.names or ())
    return is_frame(X) and 0 < len(features.intersection(X.columns)) < len(features)


def _has_columns(frame: Any, schema: Schema) -> bool:
    """Tell whether a frame's columns are the features, in their order."""
    columns = frame.columns
    names = columns.tolist() if hasattr(columns, "tolist") else columns  # quicker, for pandas
    return tuple(names) == schema.names
