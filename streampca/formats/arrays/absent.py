"""What a chunk means that was never written, or is lost. The two cannot be told apart."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.derived.gaps import Coding
from streampca.data.options import ReadOptions
from streampca.errors import InputError
from streampca.formats.arrays.boxes import Box


@dataclass(frozen=True, kw_only=True)
class AbsentChunks:
    """The `absent` option, settled for one array."""

    subject: str
    rule: str  # "error", "fill" or "gap"
    fill: Any

    @classmethod
    def of(cls, subject: str, fill: Any, declared: Coding, reading: ReadOptions) -> "AbsentChunks":
        """Settle the rule. A fill value that marks a gap needs no other treatment to be one."""
        rule = reading.absent or "error"
        if reading.absent in (None, "gap") and declared.overruled_by(reading).marks_gap(fill):
            rule = "fill"
        return cls(subject=subject, rule=rule, fill=fill)

    def apply(self, values: Array, box: Box) -> Array:
        """Return a box's values, which stay masked only where absent chunks are gaps."""
        if not hasattr(values, "mask") or self.rule == "gap":
            return values
        if self.rule == "fill":
            return np.asarray(values)
        offsets = np.unravel_index(np.argmax(values.mask), values.shape)
        index = [side.start + int(offset) for side, offset in zip(box, offsets, strict=True)]
        raise InputError(
            f"{self.subject}: the chunk at index {index} is absent: it was never written, or it is "
            f'lost. {self._if_fill} If it is missing data, pass absent="gap" (--absent gap).'
        )

    def error_in_unknown_place(self, holder: str) -> InputError:
        """Return the refusal of a chunk whose values another library reads for us."""
        return InputError(
            f"{self.subject}: a chunk of {holder} is absent: it was never written, or it is lost. "
            f'{self._if_fill} If it is missing data, pass that array itself, with absent="gap".'
        )

    @property
    def _if_fill(self) -> str:
        return (
            f'If it stands for the fill value, {self.fill}, pass absent="fill" (--absent fill): '
            "writers often leave out a chunk that holds nothing else."
        )


def refuse_absent(reading: ReadOptions, subject: object) -> None:
    """Refuse the `absent` option for an array that is not stored in chunks."""
    reading.refuse(subject, "an array that has no stored chunks", "absent")
