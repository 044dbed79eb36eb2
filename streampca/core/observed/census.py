"""Which cells are observed, and whether they are enough to fit some components."""

from dataclasses import dataclass

import numpy as np

from streampca.core.tiles import Array

# Features are joined from a piece of a tile at a time. The first is often enough to join them all.
_PIECES = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class Census:
    """A summary of where the gaps are. Rows without any observed cell add nothing to the fit."""

    rows_by_cells: Array  # how many rows have 0, 1, 2, ... observed cells
    weight: float  # of the rows that have any
    feature_cells: Array
    feature_weight: Array  # of the rows in which each feature is observed
    # For each feature, the first one to which a chain of shared rows leads.
    groups: Array

    @classmethod
    def nothing(cls, width: int) -> "Census":
        """Return the census of no rows."""
        return cls(
            rows_by_cells=np.zeros(width + 1, np.int64),
            weight=0.0,
            feature_cells=np.zeros(width, np.int64),
            feature_weight=np.zeros(width),
            groups=np.arange(width),
        )

    def with_rows(self, observed: Array, weights: Array | None) -> "Census":
        """Return the census with these rows added."""
        in_row, in_feature = (observed.sum(axis=axis, dtype=np.int32) for axis in (1, 0))
        if weights is None:
            weight, feature_weight = float(np.count_nonzero(in_row)), in_feature
        else:
            weight, feature_weight = float(weights[in_row > 0].sum()), weights @ observed
        groups = self.groups
        for rows in np.array_split(observed, _PIECES):
            if not groups.any():
                break
            row, feature = np.nonzero(rows)
            groups = _joined(groups, rows.argmax(axis=1)[row], feature)
        return Census(
            rows_by_cells=self.rows_by_cells + np.bincount(in_row, minlength=len(groups) + 1),
            weight=self.weight + weight,
            feature_cells=self.feature_cells + in_feature,
            feature_weight=self.feature_weight + feature_weight,
            groups=groups,
        )

    def __add__(self, other: "Census") -> "Census":
        return Census(
            rows_by_cells=self.rows_by_cells + other.rows_by_cells,
            weight=self.weight + other.weight,
            feature_cells=self.feature_cells + other.feature_cells,
            feature_weight=self.feature_weight + other.feature_weight,
            groups=_joined(self.groups, np.arange(len(self.groups)), other.groups),
        )

    @property
    def rows(self) -> int:
        """The number of rows that have an observed cell."""
        return int(self.rows_by_cells[1:].sum())

    @property
    def samples(self) -> float:
        """The number of samples. Weights are frequencies, but a light row still counts as one."""
        return max(self.rows, self.weight)

    @property
    def complete(self) -> bool:
        """Whether every cell of every row is observed."""
        return not self.rows_by_cells[:-1].any()

    def determines(self, count: int, *, center: bool) -> bool:
        """Say whether the cells outnumber the unknowns of this many components.

        Each row has `count` unknowns and each feature one more, but neither can use up more cells
        than it has. Mixing the components changes nothing, which frees some.
        """
        each = count + int(center)
        for_rows = self.rows_by_cells @ np.minimum(np.arange(len(self.rows_by_cells)), count)
        for_features = np.minimum(self.feature_cells, each).sum() - count * each
        spare = self.feature_cells.sum() - for_rows - max(for_features, 0)
        return bool(spare > 0 and self.feature_cells.max() > each)


def degrees_of_freedom(seen: Array, total: float) -> Array:
    """Return the divisor of a variance, for features that are observed in so much of the weight."""
    # Light rows may weigh 1 or less together, but they are still several rows.
    return np.asarray(np.maximum(seen - 1, seen * (1 - 1 / total) / 2))


def _joined(groups: Array, first: Array, second: Array) -> Array:
    """Return the groups after each feature of `first` has met the same one of `second`."""
    first, second = groups[first], groups[second]
    apart = first != second
    if not apart.any():
        return groups
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = (np.ones(np.count_nonzero(apart), bool), (first[apart], second[apart]))
    labels = connected_components(coo_array(links, shape=(len(groups),) * 2), directed=False)[1]
    leaders = np.unique(labels, return_index=True)[1]
    return np.asarray(leaders[labels[groups]])
