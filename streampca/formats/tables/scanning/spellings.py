"""How the cells that the loop passes over may be spelt, as tables of states."""

from collections.abc import Iterable
from functools import cache
from itertools import pairwise

import numpy as np

from streampca.core.tiles import Array
from streampca.formats.tables.csv.rows import ALIGNED
from streampca.formats.tables.numbers import MISSING_SPELLINGS

# A table has a row for each state, from the first, and a column for each byte. An entry is the
# offset of the next state's row, or else says that the cell ends before this byte, and how.
WHOLE, BROKEN = -1, -2
_BYTES = 256
# A last column lets the loop leap. If a state lasts until a control byte, a quote or one other
# byte, it holds that byte, and else zero.
LEAP_COLUMN = _BYTES
_CONTROL = bytes(range(ord(" ")))
_START = ""
_DIGITS = b"0123456789"

Move = tuple[str, bytes, str]  # from a state, on any of these bytes, to a state


@cache
def csv_gap(separator: str) -> Array:
    """Return the table for the usual spellings of a gap."""
    return _table([], ends=_empty_cell(separator), words=filter(None, MISSING_SPELLINGS))


@cache
def csv_cell(separator: str) -> Array:
    """Return the table for any cell on one line, with quotes around all of it or with none."""
    bare = _all_but(b'"\0\r\n' + (b" \t" if separator == ALIGNED else separator.encode()))
    moves = [
        (_START, bare, "bare"),
        ("bare", bare, "bare"),
        (_START, b'"', "quoted"),
        ("quoted", _all_but(b'"\0\r\n'), "quoted"),
        ("quoted", b'"', "closed"),
        ("closed", b'"', "quoted"),
    ]
    return _table(moves, ends=[*_empty_cell(separator), "bare", "closed"])


@cache
def json_word(*words: str) -> Array:
    """Return the table for null, or one of these words."""
    return _table([], ends=[], words=["null", *words])


@cache
def json_string() -> Array:
    """Return the table for null or a string."""
    code_point = ["4 digits", "3 digits", "2 digits", "1 digit", "inside"]
    moves = [
        (_START, b'"', "inside"),
        ("inside", _all_but(b'"\\' + _CONTROL), "inside"),
        ("inside", b"\\", "escape"),
        ("escape", b'"\\/bfnrt', "inside"),
        ("escape", b"u", code_point[0]),
        *((state, _DIGITS + b"abcdefABCDEF", after) for state, after in pairwise(code_point)),
        ("inside", b'"', "closed"),
    ]
    return _table(moves, ends=["closed"], words=["null"])


@cache
def json_number() -> Array:
    """Return the table for null or a number of any length."""
    moves = [
        (_START, b"-", "minus"),
        *((state, b"0", "zero") for state in (_START, "minus")),
        *((state, _DIGITS[1:], "whole") for state in (_START, "minus")),
        ("whole", _DIGITS, "whole"),
        *((state, b".", "point") for state in ("zero", "whole")),
        *((state, _DIGITS, "fraction") for state in ("point", "fraction")),
        *((state, b"eE", "letter") for state in ("zero", "whole", "fraction")),
        ("letter", b"+-", "sign"),
        *((state, _DIGITS, "exponent") for state in ("letter", "sign", "exponent")),
    ]
    return _table(moves, ends=["zero", "whole", "fraction", "exponent"], words=["null"])


def _empty_cell(separator: str) -> list[str]:
    """Return the state in which an empty cell ends. Aligned columns have no such cell."""
    return [] if separator == ALIGNED else [_START]


def _table(moves: list[Move], *, ends: list[str], words: Iterable[str] = ()) -> Array:
    """Return the table for cells that end in one of these states, or are one of the words."""
    for word in words:  # each of its beginnings is a state
        moves = moves + [(word[:at], word[at].encode(), word[: at + 1]) for at in range(len(word))]
        ends = [*ends, word]
    states = list(dict.fromkeys([_START, *(after for _, _, after in moves)]))
    table = np.full((len(states), _BYTES + 1), BROKEN, np.int64)
    table[[states.index(end) for end in ends]] = WHOLE
    for state, letters, after in moves:
        table[states.index(state), list(letters)] = table.shape[1] * states.index(after)
    table[:, LEAP_COLUMN] = 0
    for state, letters, after in moves:
        others = _all_but(letters + _CONTROL + b'"') or b'"'
        if state == after and len(others) == 1:
            table[states.index(state), LEAP_COLUMN] = others[0]
    return table


def _all_but(letters: bytes) -> bytes:
    """Return every other byte."""
    return bytes(range(_BYTES)).translate(None, letters)
