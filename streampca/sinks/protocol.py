"""What a format must provide to be written: workers write pieces, and the client finishes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, ClassVar

import numpy as np

from streampca.core.model.fields import Field
from streampca.core.tiles import Array
from streampca.data.labels import RowLabels
from streampca.data.schema import Schema
from streampca.data.source import Part, Source
from streampca.fs.outputs.publishing import Result
from streampca.results.model import MODEL_KEY, FittedModel
from streampca.sinks.pieces import Piece

# Blocks of results, each with the Arrow table of the columns that are kept beside it, or None.
Results = Iterable[tuple[Array, Any]]
# The size of a piece, a chunk or a row group: one request's worth, and little to hold in memory.
CHUNK_BYTES = 16 << 20
# What a layout knows only on the client. Each may be far larger than a piece.
_NOT_FOR_WORKERS = ("model", "features", "labels", "feature_labels")


@dataclass(frozen=True, kw_only=True)
class Layout:
    """What is to be written, and within which bounds.

    A worker's copy lacks `model`, `features`, `labels` and `feature_labels`. A sink takes what
    `write_piece` needs of them when it is made.
    """

    fields: Sequence[Field]  # the scores or the rebuilt features, and then any statistics
    dtype: np.dtype  # of the blocks of results
    statistic_count: int = 0  # how many of the fields are statistics
    # The type in which a table stores the other fields, if its statistics need a wider `dtype`.
    # The blocks are rounded to it already.
    main_dtype: np.dtype | None = None
    vector: str | None = None  # the name of one list column for the fields that are no statistics
    keep: Any  # the Arrow schema of the kept columns, or None
    rows: int | None
    verbatim: bool  # whether text that a spreadsheet would run is left as it is
    memory_limit: int
    scratch_folder: str | None  # for temporary files; None stands for the system's

    model_ids: Mapping[str, str]  # what the output records of the model
    model: FittedModel
    features: Schema | None  # what the fields are, if they are rebuilt features
    labels: RowLabels  # of the input's rows
    feature_labels: RowLabels  # of the input's stored columns

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _NOT_FOR_WORKERS}

    @property
    def model_id(self) -> str:
        """The id of the model."""
        return self.model_ids[MODEL_KEY]

    @property
    def names(self) -> list[str]:
        """The names of the fields."""
        return [field.name for field in self.fields]

    @property
    def main_fields(self) -> Sequence[Field]:
        """The scores or the rebuilt features, without the statistics."""
        return self.fields[: len(self.fields) - self.statistic_count]

    @property
    def columns(self) -> list[str]:
        """The names of the results in the output, where a vector is one column."""
        return [self.vector, *self.names[len(self.main_fields) :]] if self.vector else self.names

    @property
    def row_bytes(self) -> int:
        """The size of one row of results, without the kept columns."""
        return len(self.fields) * self.dtype.itemsize


class Sink(ABC):
    """A format for rows of results. It is pickled and sent to the workers.

    Staging, resuming, the checks on the target and publishing are done for it.
    """

    keeps_columns: ClassVar[bool] = False  # whether it is a table, with a type for each column
    holds_vectors: ClassVar[bool] = False  # whether a column can hold a list in each row

    # Whether pieces may become files of the output as they are. They are then flushed to disk.
    pieces_are_final = False
    part_bytes = CHUNK_BYTES  # how many bytes of results one part should give at most
    piece_memory = 0  # the most that `write_piece` holds, beside one block of results
    finish_memory = 0  # the most that `finish` holds

    def __init__(self, layout: Layout, parts: Iterable[Part]) -> None:
        """Prepare to write. `parts` shows how the input will be cut, where that is known."""
        self.layout = layout

    @classmethod
    def for_source(cls, source: Source, features: Schema | None) -> type["Sink"]:
        """Return the sink for this input, which may be another than the name alone asks for."""
        return cls

    @abstractmethod
    def write_piece(self, out: IO[bytes], part: Part, results: Results) -> int:
        """Write the results of one part, and return how many cells of text were escaped."""

    @abstractmethod
    def finish(self, pieces: Sequence[Piece], result: Result) -> int:
        """Make the result from all pieces, in order, and return how many cells were escaped.

        After a resume, the earlier pieces may be of parts that were cut in another way.
        """
