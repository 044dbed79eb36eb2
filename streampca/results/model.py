"""A fitted model, with all that is needed to use it on new data."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from streampca.core.model.model import Model
from streampca.core.model.options import Options
from streampca.core.tiles import Array
from streampca.data.options import ReadOptions
from streampca.data.schema import Schema
from streampca.errors import InputError
from streampca.fs.digests import content_digest, digest
from streampca.results.axes import NO_AXES, describe_axes
from streampca.results.moments import whole_if_possible
from streampca.results.variances import counts_reaching, sampling_errors

# Under these names an output records the `model_id` and the axes of the model that made it.
MODEL_KEY, AXES_KEY = "streampca_model", "streampca_axes"


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedModel:
    """The result of a fit. Nothing in it can change, so threads and copies may share it."""

    model: Model  # the numbers
    options: Options  # what was asked for
    schema: Schema  # what the features are
    reading: ReadOptions  # how the rows were read, which new rows inherit

    def __post_init__(self) -> None:
        arrays = {
            name: _read_only(value)
            for name, value in vars(self.model).items()
            if isinstance(value, np.ndarray)
        }
        object.__setattr__(self, "model", replace(self.model, **arrays))  # type: ignore[arg-type]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Protect the arrays again, since unpickling and deep copying make them writable."""
        vars(self).update(state)
        self.__post_init__()

    @property
    def score_names(self) -> list[str]:
        """The names of the scores in files and tables: pc1, pc2 and so on."""
        return [f"pc{number}" for number in range(1, len(self.model.components) + 1)]

    @property
    def feature_labels(self) -> list[str]:
        """The names of the features, or x0, x1 and so on if they have none."""
        return list(self.schema.names or [f"x{index}" for index in range(self.schema.width)])

    @property
    def rebuilt_schema(self) -> Schema:
        """The features of rebuilt rows, which after `preprocess` are not in the input's units."""
        is_preprocessed = self.reading.preprocess is not None or self.schema.preprocessed
        return self.schema.without_units() if is_preprocessed else self.schema

    def for_new_rows(self, *, whiten: bool, missing: str) -> FittedModel:
        """Return the same model with the two options that act on new rows, not on the fit."""
        options = replace(self.options, whiten=whiten, missing=missing)
        return self if options == self.options else replace(self, options=options)

    def check_components(self, numbers: Sequence[int]) -> None:
        """Refuse the number of a component that the model does not have. They count from 1."""
        count = len(self.model.components)
        for number in numbers:
            if not 1 <= number <= count:
                raise InputError(f"There is no component {number}: they count from 1 to {count}.")

    @property
    def model_id(self) -> str:
        """A short name that differs between any two models that may give other results.

        Outputs record it, so it must stay the same from release to release. It is made from a
        fixed list of values, to which a new option may add only where that option is set.
        """
        model, options = self.model, self.options
        numbers = (
            model.components,
            model.explained_variance,
            model.mean,
            model.scale,
            model.column_mean,
            model.column_variance,
            model.empty,
            [model.n_samples, model.residual[0]],
        )
        settings = self.reading.to_json() | {
            "whiten": options.whiten,
            "missing": options.missing,
            "clip": options.clip,
            "names": self.schema.names,
        }
        are_set = {name: value for name, value in settings.items() if value is not None}
        return digest(
            content_digest(*(np.asarray(each, np.float64) for each in numbers)),
            json.dumps(are_set, sort_keys=True),
        )

    def ids(self, *, of_scores: bool = True) -> dict[str, str]:
        """Return what an output of scores, or else of rebuilt rows, records of the model."""
        axes = describe_axes(self.model, whiten=self.options.whiten) if of_scores else NO_AXES
        return {MODEL_KEY: self.model_id, AXES_KEY: axes}

    def summary(self) -> dict[str, Any]:
        """Return what the commands print about this model, as plain JSON values."""
        model, names = self.model, self.schema.names
        return {
            "model_id": self.model_id,
            "n_samples": whole_if_possible(model.n_samples),
            "n_features": self.schema.width,
            "n_components": len(model.components),
            "explained_variance": model.explained_variance.tolist(),
            "explained_variance_ratio": model.explained_variance_ratio.tolist(),
            "sampling_error": sampling_errors(model).tolist(),
            "components_to_reach": {
                str(share): count for share, count in counts_reaching(model).items()
            },
            "feature_names": list(names) if names else None,
            "sample_dims": list(self.schema.row_dims) or None,
            "solver": model.solver,
            "passes": model.passes,
            "rows_dropped": model.rows_dropped,
            "cells_filled": model.cells_filled,
            "empty_features": int(model.empty.sum()),
            "options": asdict(self.options),
            "reading": self.reading.to_json(),
        }


def _read_only(array: Array) -> Array:
    """Return the same memory as an array that cannot be written to, even after `setflags`."""
    return np.asarray(array.data.toreadonly())
