"""Results as CSV."""

from collections.abc import Iterable, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampca.core.tiles import Array
from streampca.data.source import Part
from streampca.errors import OutputError
from streampca.formats.tables.numbers import NUMBER
from streampca.sinks.pieces import Piece, join
from streampca.sinks.protocol import Layout, Results
from streampca.sinks.tables import TableSink

# Cells are turned into text this many at a time, so that the text stays in cache.
_CELLS_AT_ONCE = 1 << 15
_NUMBER_BYTES = 28  # at most, as text with its offset
_COPIES = 4  # of a cell, on its way into a line
_FORMULA = r"^([\t\r]|\s*[=+@-])"
_QUOTE = '"'
_TEXT_TYPES = (
    *(pa.string(), pa.large_string(), pa.string_view()),
    *(pa.binary(), pa.large_binary(), pa.binary_view()),
)


class CsvSink(TableSink):
    """Writes lines as pieces. No step works column by column, so any width is fast."""

    suffix = ".csv"

    def __init__(self, layout: Layout, parts: Iterable[Part]) -> None:
        super().__init__(layout, parts)
        for column in self.kept:
            if pa.types.is_nested(column.type):
                raise OutputError(
                    f'"{column.name}" holds {column.type}, so write .parquet, not CSV.'
                )
        self._is_flag = np.array([field.is_flag for field in layout.fields])
        self.piece_memory = _COPIES * _NUMBER_BYTES * max(_CELLS_AT_ONCE, len(layout.fields))

    def write_piece(self, out: IO[bytes], part: Part, results: Results) -> int:
        escaped = self._write_header(out) if self.partitioned else 0
        for values, keep in results:
            kept_cells = _text_bytes_per_row(keep) / _NUMBER_BYTES if self.kept else 0
            step = max(int(_CELLS_AT_ONCE / (values.shape[1] + kept_cells)), 1)
            for start in range(0, len(values), step):
                rows = slice(start, start + step)
                kept = keep[rows].columns if self.kept else []
                escaped += self._write_lines(out, values[rows], kept)
        return escaped

    def join_pieces(self, pieces: Sequence[Piece], out: IO[bytes]) -> int:
        escaped = self._write_header(out)
        join(pieces, out)
        return escaped

    def _write_header(self, out: IO[bytes]) -> int:
        names = [*(column.name for column in self.kept), *self.layout.names]
        names_shown, escaped = self._escape(pa.array(names))
        cells = (
            '"' + name.replace('"', '""') + '"' if set(name) & set(',";\t\r\n') else name
            for name in names_shown.to_pylist()
        )
        out.write((",".join(cells) + "\n").encode())
        return escaped

    def _write_lines(self, out: IO[bytes], values: Array, kept: Sequence[Any]) -> int:
        cells, escaped = [], 0
        for column in kept:
            text = column.combine_chunks().cast(pa.string())
            if _is_text(column.type):
                text, count = self._escape(text)
                text = _quoted(text)
                escaped += count
            cells.append(text.fill_null(""))
        lines = self._numbers(values)
        if cells:
            lines = pc.binary_join_element_wise(*cells, lines, ",")
        out.write(_join_runs(lines, len(lines), "\n")[0].as_buffer())
        out.write(b"\n")
        return escaped

    def _numbers(self, values: Array) -> Any:
        """Return each row of results as one text."""
        printable = np.result_type(values.dtype, np.float32)
        cells = pa.array(values.ravel().astype(printable, copy=False)).cast(pa.string())
        if self._is_flag.any():
            flags = values[:, self._is_flag].ravel()
            words = pa.array(flags == 1, mask=np.isnan(flags)).cast(pa.string()).fill_null("")
            cells = pc.replace_with_mask(cells, np.tile(self._is_flag, len(values)), words)
        return _join_runs(cells, values.shape[1], ",")

    def _escape(self, text: Any) -> tuple[Any, int]:
        return (text, 0) if self.layout.verbatim else escape_formulas(text)


def escape_formulas(text: Any) -> tuple[Any, int]:
    """Put an apostrophe before text that a spreadsheet would run, and count those cells."""
    # Most ids start with a letter or with a digit, and their range shows it faster than a search.
    lowest, highest = pc.min_max(text).as_py().values()
    if lowest is None or lowest >= "A" or (lowest >= "0" and highest < "="):
        return text, 0
    risky = pc.match_substring_regex(text, _FORMULA)
    risky = pc.and_not(risky, pc.match_substring_regex(text, f"^({NUMBER})$"))
    return pc.if_else(risky, pc.binary_replace_slice(text, 0, 0, "'"), text), risky.true_count


def _quoted(text: Any) -> Any:
    """Return text as cells of CSV. Null stays null."""
    doubled = pc.replace_substring(text, '"', '""')
    return pc.binary_join_element_wise(_QUOTE, _QUOTE, doubled)  # with the text as separator


def _is_text(kind: Any) -> bool:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    return kind in _TEXT_TYPES or bool(pa.types.is_fixed_size_binary(kind))


def _text_bytes_per_row(keep: Any) -> float:
    """Estimate the size of a row of kept columns, with dictionary codes spelt out."""
    size = keep.nbytes / max(len(keep), 1)
    for column in keep.columns:
        if pa.types.is_dictionary(column.type) and column.num_chunks:
            words = column.chunk(0).dictionary
            size += words.nbytes / max(len(words), 1)
    return float(size)


def _join_runs(texts: Any, length: int, separator: str) -> Any:
    """Join each run of `length` texts into one."""
    offsets = np.arange(0, len(texts) + 1, length, dtype=np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(offsets, texts), separator)
