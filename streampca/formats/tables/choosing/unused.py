"""Checks on the columns that are not used: one that holds numbers is never passed over."""

import re
from collections.abc import Collection
from functools import partial
from typing import Any

import pyarrow.compute as pc

from streampca.data.source import Place
from streampca.errors import InputError
from streampca.formats.tables.cells import unwrapped
from streampca.formats.tables.columns import cell_kind, holds_numbers, is_text, plain_kind
from streampca.formats.tables.header import Header
from streampca.formats.tables.numbers import NUMBER, Notation, is_code, is_missing, is_number

_SAMPLE_CELLS = 64
_SCAN_ROWS = 16_384
# How pandas, NumPy, Spark and Postgres print vectors: "[1, 2]", "[1. 2.]", "(5,[0],[1.0])".
_PRINTED_VECTOR = re.compile(rf"(\[+|\{{|\(\d+,\[)\s*{NUMBER}[,\s\]][\d\s.,eE+\-\[\]naif]*[\]}})]")
_LEAVE_OUT = "leave it out with exclude (--exclude)"


def refuse_unused_numbers(header: Header, settled: Collection[str]) -> None:
    """Refuse a column with numbers in a form that is not read as features unasked.

    `settled` are the columns that are used, or that the user has left out.
    """
    for name in header.having(_nests_numbers):
        if name not in settled and not header.is_label(name):
            raise InputError(
                f'{header.name}: column "{name}" holds {header.kind_of[name]}, whose numbers '
                f"cannot be read as features. Store them as columns or lists, or {_LEAVE_OUT}."
            )
    for name, cells in _text_samples(header, settled).items():
        _check_for_printed_vectors(header, name, cells)
        # Digits alone are stored as text to make them ids. Anything more marks a quantity.
        if _are_numbers(cells) and (example := _check_for_stray_word(header, name)):
            raise InputError(
                f'{header.name}: column "{name}" holds numbers as text, with cells such as '
                f"{example!r}. Convert it, name it in columns (--columns), or {_LEAVE_OUT}."
            )


def refuse_stray_words(header: Header, settled: Collection[str]) -> None:
    """Refuse a column of numbers that one word has turned into text."""
    for name, cells in _text_samples(header, settled).items():
        if _are_numbers(cells):
            _check_for_stray_word(header, name)


def refuse_printed_vectors(header: Header, settled: Collection[str]) -> None:
    """Refuse a column of vectors that were written as text."""
    for name, cells in _text_samples(header, settled).items():
        _check_for_printed_vectors(header, name, cells)


def _check_for_printed_vectors(header: Header, name: str, cells: list[str]) -> None:
    if 2 * sum(bool(_PRINTED_VECTOR.fullmatch(cell)) for cell in cells) > len(cells):
        raise InputError(
            f'{header.name}: column "{name}" holds vectors as text, such as {cells[0][:40]!r}. '
            f"Store them as columns or as a list column of Parquet, or {_LEAVE_OUT}."
        )


def _nests_numbers(kind: Any) -> bool:
    return bool(cell_kind(kind).num_fields) and holds_numbers(kind)


def _text_samples(header: Header, settled: Collection[str]) -> dict[str, list[str]]:
    """Return the first cells that hold something, of each text column that is in question."""
    texts = header.having(lambda kind: is_text(plain_kind(kind)))
    names = [name for name in texts if name not in settled and not header.is_label(name)]
    if not (header.peek and names) or len(set(names)) < len(names):
        return {}
    first = header.peek(names, _SAMPLE_CELLS)
    return {
        name: _first_cells(first[name]) or header.first_answer(name, _first_cells, _SCAN_ROWS) or []
        for name in names
    }


def _first_cells(column: Any, place: Place | None = None) -> list[str] | None:
    """Return some cells that hold something, of an Arrow column or a list of strings."""
    cells = column
    if not isinstance(column, list):
        cells = unwrapped(column).cast("large_string").drop_null()[:_SAMPLE_CELLS].to_pylist()
    return [cell.strip() for cell in cells if cell and not is_missing(cell.strip())] or None


def _are_numbers(cells: list[str]) -> bool:
    """Tell whether cells are quantities, but for a stray word in a short sample or one in ten."""
    numbers = list(filter(is_number, cells))
    if any(map(is_code, numbers)):
        return False
    return len(numbers) > max(0.9 * len(cells) - 1, len(cells) / 2)


def _check_for_stray_word(header: Header, name: str) -> str | None:
    """Refuse a cell that is no number. Return one that is more than digits, if there is any."""
    if header.scan is None:
        return None
    examples = list(header.scan(name, partial(_check_batch, name), _SCAN_ROWS))
    return next(filter(None, examples), None)


def _check_batch(name: str, column: Any, place: Place) -> str | None:
    """Refuse text that is not numbers, and return a cell that is more than digits, if any."""
    cells = unwrapped(column)
    if not is_text(cells.type):  # only other files or partitions hold it as text
        return None
    Notation().parse(cells, lambda row: f'{place(row)}: column "{name}"')
    cells = cells.cast("large_string")
    others = cells.filter(pc.match_substring_regex(cells, r"[^\d\s+]"))
    return str(others[0]) if len(others) else None
