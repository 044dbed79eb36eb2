"""Numbers that are written as text."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampca.core.tiles import Array
from streampca.errors import InputError
from streampca.formats.tables.cells import FIRST_ROUNDED, as_floats

MISSING_WORDS = (
    "",
    "na",
    "n/a",
    "nan",
    "-nan",
    "null",
    "none",
    "#n/a",
    "#na",
    "<na>",
    "\\n",
    "?",
    ".",
    "-",
    "--",
)
NUMBER = r"[+-]?(\d+\.?\d*([eE][+-]?\d+)?|\.\d+([eE][+-]?\d+)?|(?i:inf|infinity))"
COMMA_NUMBER = re.compile(r"[+−-]?(\d*|\d{1,3}([.\s]\d{3})+),\d+([eE][+-]?\d+)?")
POINT_NUMBER = re.compile(r"[+−-]?(\d*|\d{1,3}([,\s]\d{3})+)\.\d+([eE][+-]?\d+)?")
# With thousands marks, a currency, brackets or a unit: meant as a number, if not readable as one.
_DIGITS = r"(\d{1,3}([,.'  \u00a0\u202f]\d{3})+|\d*)([.,]\d*)?(?<=[\d.])([eE][+-]?\d+)?"
_UNIT = r"\s?[%$€£¥]| (?i:[kcmµ]?[gmsl]|°[cf]|usd|eur)"
_SIGN_AND_CURRENCY = r"[+−-]?[$€£¥]?|[$€£¥]\s?[(+−-]"
_MEANT_AS_NUMBER = re.compile(
    rf"[(<>~]?({_SIGN_AND_CURRENCY})\s?(?=[.,]?\d){_DIGITS}({_UNIT})?[)-]?|[+-]?(?i:inf|infinity)"
)
# The usual capitalisations, for a parser that cannot ignore case.
MISSING_SPELLINGS = sorted(
    {"NaN", *(form for word in MISSING_WORDS for form in (word, word.upper(), word.title()))}
)
_THOUSANDS_SPACES = "' \u00a0\u202f"


def is_missing(cell: str) -> bool:
    """Tell whether a cell is a usual spelling of a gap."""
    return cell.lower() in MISSING_WORDS


def is_number(cell: str) -> bool:
    """Tell whether a cell is meant as a number, even if a unit makes it unreadable as one."""
    return _MEANT_AS_NUMBER.fullmatch(cell) is not None


def is_truth(cell: str) -> bool:
    """Tell whether a cell is "true" or "false"."""
    return cell.lower() in ("true", "false")


def is_code(cell: str) -> bool:
    """Tell whether a cell has a leading zero, as a postal code may and a quantity does not."""
    return cell.startswith("0") and cell[1:2].isdecimal()


@dataclass(frozen=True, kw_only=True)
class Notation:
    """How a table writes its numbers."""

    decimal: str | None = "."  # None while only whole numbers have been seen
    grouped: bool = False  # whether the other mark is known to separate thousands
    in_text_file: bool = False  # whether the options for text files are a remedy

    def parse(self, cells: Any, locate: Callable[[int], str]) -> Array:
        """Return Arrow strings as floats, with NaN for the usual spellings of a gap.

        `locate` names a cell's row and column, for the message if it is no number.
        """
        if self.decimal != ",":
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):  # plain numbers are usual
                return _as_exact_floats(cells)
        cells = cells.cast(pa.large_string())
        plain = r"^-?\d+(\.\d+)?$" if self.decimal == "." else r"^-?\d+$"
        unusual = pc.invert(pc.match_substring_regex(cells, plain)).fill_null(False)
        rewritten = self._rewritten(cells.filter(unusual))
        wrong = pc.index(pc.match_substring_regex(rewritten, f"^({NUMBER})$"), False).as_py()
        if wrong >= 0:
            position = pc.indices_nonzero(unusual)[wrong].as_py()
            raise InputError(self._complaint(locate(position), cells[position].as_py()))
        unsigned = pc.replace_substring_regex(rewritten, r"^\+", "")
        return _as_exact_floats(pc.replace_with_mask(cells, unusual, unsigned))

    def _rewritten(self, cells: Any) -> Any:
        """Return the cells with nulls for gaps, a decimal point and no thousands marks."""
        cells = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
        cells = pc.if_else(pc.is_in(cells, pa.array(MISSING_WORDS)), None, cells)
        cells = pc.replace_substring(cells, "−", "-")
        for word, digit in (("true", "1"), ("false", "0")):
            cells = pc.if_else(pc.equal(cells, word), digit, cells)
        decimal = self.decimal
        if decimal is None:
            decimal = "," if pc.any(pc.match_substring(cells, ",")).as_py() else "."
        other = "," if decimal == "." else "."
        marks = f"[{other}{_THOUSANDS_SPACES}]"
        # "1,234" could be either, unless the decimal mark was stated or follows it.
        alone = marks if self.grouped else f"[{_THOUSANDS_SPACES}]"
        grouped = rf"^[+-]?\d{{1,3}}(({marks}\d{{3}})+[{decimal}]\d*|({alone}\d{{3}})+)$"
        bare = pc.replace_substring_regex(cells, marks, "")
        cells = pc.if_else(pc.match_substring_regex(cells, grouped), bare, cells)
        if decimal == ",":  # a point is then no part of a number
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        return cells

    def _complaint(self, subject: str, cell: str) -> str:
        complaint = (
            f"{subject} holds {cell[:60]!r}, which is not a plain number. "
            "Correct the cell, or leave the column out with exclude (--exclude)."
        )
        if not self.in_text_file:
            return complaint
        if is_number(cell.strip()) and re.search("[.,]", cell) and not self.grouped:
            return (
                f"{complaint} If a point or comma is misread, state the decimal mark (--decimal)."
            )
        return f"{complaint} If the line is a heading, see --skip-rows and --header."


PLAIN_NOTATION = Notation()


def _as_exact_floats(cells: Any) -> Array:
    """Parse plain numbers as float64, or as long doubles if some have too many whole digits."""
    values = as_floats(cells.cast(pa.float64()))
    large = np.abs(values) >= FIRST_ROUNDED
    if not large.any():
        return values
    cells = cells.cast(pa.large_string())
    # What has an exponent was written from a float.
    in_full = pc.match_substring_regex(cells, r"^[+-]?[\d.]+$").fill_null(False)
    positions = np.flatnonzero(large & in_full.to_numpy(zero_copy_only=False))
    if len(positions):
        values = values.astype(np.longdouble)
        values[positions] = np.array(cells.take(positions).to_pylist(), np.longdouble)
    return values
