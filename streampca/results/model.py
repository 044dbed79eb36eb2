"""A model with all that is needed to use it on new data, and its file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from streampca.core.model.model import Model
from streampca.core.model.options import Options
from streampca.data.options import Input, Reading
from streampca.data.schema import Features
from streampca.data.source import Source
from streampca.errors import InputError
from streampca.formats.opening import open_like
from streampca.fs.failures import extra
from streampca.fs.locations import Location, PathLike
from streampca.jobs.accumulate import whole_if_possible
from streampca.store import archive
from streampca.store.described import description, write_described

_KIND = "model"


@dataclass(frozen=True, eq=False)
class Fitted:
    model: Model
    options: Options
    features: Features
    reading: Reading

    @property
    def score_names(self) -> list[str]:
        return [f"pc{number}" for number in range(1, len(self.model.components) + 1)]

    @property
    def feature_labels(self) -> list[str]:
        return list(self.features.names or [f"x{at}" for at in range(self.features.width)])

    def check_components(self, numbers: Sequence[int]) -> None:
        count = len(self.model.components)
        if wrong := [number for number in numbers if not 1 <= number <= count]:
            raise InputError(f"There is no component {wrong[0]}: they count from 1 to {count}.")

    def open(self, given: Input) -> Source:
        """New data, read as the fitted data was."""
        return open_like(given, self.features, self.reading)

    def component_maps(self) -> Any:
        with extra("grids", "component_maps"):
            from streampca.formats.arrays.grids import as_maps
        components = np.where(self.model.empty, np.nan, self.model.components)
        features = self.features
        if features.stored and features.stored.dims:
            whole = np.full((len(components), features.stored.width), np.nan)
            whole[:, features.chosen] = components
            components, features = whole, features.stored
        return as_maps(components, features, self.score_names)

    def summary(self) -> dict[str, Any]:
        model = self.model
        return {
            "n_samples": whole_if_possible(model.n_samples),
            "n_features": self.features.width,
            "n_components": len(model.components),
            "explained_variance": model.explained_variance.tolist(),
            "explained_variance_ratio": model.explained_variance_ratio.tolist(),
            "feature_names": self.features.names and list(self.features.names),
            "solver": model.solver,
            "passes": model.passes,
            "rows_dropped": model.rows_dropped,
            "cells_filled": model.cells_filled,
            "empty_features": int(model.empty.sum()),
            "options": asdict(self.options),
            "reading": self.reading.to_json(),
        }

    def save(self, path: PathLike, storage_options: Mapping[str, Any] | None = None) -> None:
        target = Location.of(path, storage_options)
        archive.check_replaceable(target, _KIND)
        self.write(target)

    def write(self, target: Location) -> None:
        options = asdict(self.options)
        write_described(target, _KIND, self.model, self.features, self.reading, options=options)

    @classmethod
    def read(cls, source: Location) -> Fitted:
        with archive.opened(source, _KIND) as (header, arrays):
            model = archive.restore(Model, arrays)
            features, reading = description(header, arrays)
            shapes = {model.mean.shape, model.scale.shape, model.components.shape[1:]}
            if shapes != {(features.width,)} or len(model.components) != len(
                model.explained_variance
            ):
                raise ValueError("its arrays do not fit together")
            return cls(model, Options(**header["options"]), features, reading)
