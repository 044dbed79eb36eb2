"""Numbers that are written as text."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from streampca.errors import InputError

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
_MEANT_AS_NUMBER = re.compile(
    rf"[(<>~]?[+−-]?[$€£¥]?\s?(?=[.,]?\d){_DIGITS}({_UNIT})?[)-]?|[+-]?(?i:inf|infinity)"
)


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING_WORDS


def is_number(cell: str) -> bool:
    return _MEANT_AS_NUMBER.fullmatch(cell) is not None


def is_truth(cell: str) -> bool:
    return cell.lower() in ("true", "false")


def spellings(words: tuple[str, ...]) -> list[str]:
    return sorted(
        {form for word in words for form in (word, word.upper(), word.title())}
        | ({"NaN"} if "nan" in words else set())
    )


@dataclass(frozen=True)
class Notation:
    decimal: str | None = "."  # None while only whole numbers have been seen
    grouped: bool = False  # whether the other mark is known to separate thousands
    hint: str = ""  # a further remedy

    def parse(self, column: Any, name: str, place: Callable[[int], str]) -> Any:
        """float64, with nulls for the usual spellings of a gap."""
        if self.decimal != ",":
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):  # plain numbers are usual
                return column.cast(pa.float64())
        cells = pc.utf8_lower(pc.utf8_trim_whitespace(column.cast(pa.large_string())))
        cells = pc.if_else(pc.is_in(cells, pa.array(MISSING_WORDS)), None, cells)
        cells = pc.replace_substring(cells, "−", "-")
        for word, digit in (("true", "1"), ("false", "0")):
            cells = pc.if_else(pc.equal(cells, word), digit, cells)
        decimal = self.decimal or ("," if pc.any(pc.match_substring(cells, ",")).as_py() else ".")
        other, spaces = "," if decimal == "." else ".", "' \u00a0\u202f"
        marks = f"[{other}{spaces}]"
        # "1,234" could be either, unless the decimal mark was stated or follows it.
        alone = marks if self.grouped else f"[{spaces}]"
        grouped = rf"^[+-]?\d{{1,3}}(({marks}\d{{3}})+[{decimal}]\d*|({alone}\d{{3}})+)$"
        bare = pc.replace_substring_regex(cells, marks, "")
        cells = pc.if_else(pc.match_substring_regex(cells, grouped), bare, cells)
        if decimal == ",":  # a point is then no part of a number
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        row = pc.index(pc.match_substring_regex(cells, f"^({NUMBER})$"), False).as_py()
        if row >= 0:
            raise InputError(self._complaint(place(row), name, str(column[row].as_py())))
        return pc.replace_substring_regex(cells, r"^\+", "").cast(pa.float64())

    def _complaint(self, place: str, name: str, cell: str) -> str:
        hint = self.hint
        if is_number(cell.strip()) and re.search("[.,]", cell) and hint and not self.grouped:
            hint = " If a point or comma is misread, state the decimal mark (--decimal)."
        return (
            f'{place}: column "{name}" holds {cell[:60]!r}, which is not a plain number. '
            f"Correct the cell, or leave the column out with exclude (--exclude).{hint}"
        )
