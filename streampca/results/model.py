"""A model with all that is needed to use it on new data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from streampca.core.model.model import Model
from streampca.core.model.options import Options
from streampca.data.options import ReadOptions
from streampca.data.schema import Schema
from streampca.errors import InputError
from streampca.results.moments import whole_if_possible


@dataclass(frozen=True, eq=False)
class FittedModel:
    model: Model
    options: Options
    schema: Schema
    reading: ReadOptions

    @property
    def score_names(self) -> list[str]:
        return [f"pc{number}" for number in range(1, len(self.model.components) + 1)]

    @property
    def feature_labels(self) -> list[str]:
        return list(self.schema.names or [f"x{at}" for at in range(self.schema.width)])

    def check_components(self, numbers: Sequence[int]) -> None:
        count = len(self.model.components)
        if wrong := [number for number in numbers if not 1 <= number <= count]:
            raise InputError(f"There is no component {wrong[0]}: they count from 1 to {count}.")

    def summary(self) -> dict[str, Any]:
        model = self.model
        return {
            "n_samples": whole_if_possible(model.n_samples),
            "n_features": self.schema.width,
            "n_components": len(model.components),
            "explained_variance": model.explained_variance.tolist(),
            "explained_variance_ratio": model.explained_variance_ratio.tolist(),
            "feature_names": self.schema.names and list(self.schema.names),
            "solver": model.solver,
            "passes": model.passes,
            "rows_dropped": model.rows_dropped,
            "cells_filled": model.cells_filled,
            "empty_features": int(model.empty.sum()),
            "options": asdict(self.options),
            "reading": self.reading.to_json(),
        }
