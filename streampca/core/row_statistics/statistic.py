"""The shape of a row statistic."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from streampca.core.model.fields import Field
from streampca.core.model.model import Model
from streampca.core.model.options import Options
from streampca.core.tiles import Array


@dataclass(frozen=True, kw_only=True)
class RowStatistic:
    """Some named numbers for each row, ready to be computed for one model."""

    fields: Sequence[Field]
    # From a dense or CSR block to an array with a column for each field. It must be picklable,
    # and give NaN for a row that cannot be scored.
    compute: Callable[[Any], Array]
    # The size of the matrices that `compute` multiplies by, from which time and memory are planned.
    matrix_cells: int


# Makes a statistic from a model, its options and the false-alarm rate of any limits.
Prepare = Callable[[Model, Options, float], RowStatistic]

DEFAULT_ALPHA = 0.01
