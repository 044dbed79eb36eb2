"""The conditions of `where`, as they are given in Python or typed on the command line."""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np

from streampca.data.labels import ChosenRows
from streampca.errors import InputError, listed

OPERATORS = ("==", "!=", "<", "<=", ">", ">=", "in", "not in")
_TAKE_A_LIST = ("in", "not in")
# The types of pandas and Polars that a comparison of a column with gaps has.
_NULLABLE_BOOLEANS = ("boolean", "bool[pyarrow]")
_QUOTES = "\"'`"
# A quoted name, or else the first operator. Neither can make the search go back.
_QUOTED_NAME = re.compile(r"""(["'`])(.*?)\1""")
_OPERATOR = re.compile(r"[=!<>]=|[=<>]|(?<=\s)(?:not\s)?in(?=[\s(\[])", re.IGNORECASE)
# What people write in the belief that the text is an expression.
_LOGIC = re.compile(r"[<>=]|\s(?:and|or|&|&&|\||\|\|)\s", re.IGNORECASE)

Value = str | int | float | bool


@dataclass(frozen=True)
class Condition:
    """One thing that must be true of a row. Text and dates are read as the column's type."""

    name: str
    operator: str
    values: tuple[Value, ...]  # exactly one, unless the operator takes a list

    def __str__(self) -> str:
        return f"{self.name} {self.operator} {listed(self.values)}"

    def to_json(self) -> list[Any]:
        """Return the condition as plain values, from which `as_conditions` makes it again."""
        value = list(self.values) if self.operator in _TAKE_A_LIST else self.values[0]
        return [self.name, self.operator, value]


def kinds_to_compare(arrow_schema: Any) -> list[Any]:
    """Return the types of a schema's columns. An Enum is ordered, though Polars 1 does not say."""
    import pyarrow as pa

    kinds: list[Any] = arrow_schema.types
    for position, kind in enumerate(kinds):
        if isinstance(kind, pa.DictionaryType):
            marks = arrow_schema.field(position).metadata or {}
            if any(mark.startswith(b"_PL_ENUM_VALUES") for mark in marks):
                kinds[position] = pa.dictionary(kind.index_type, kind.value_type, ordered=True)
    return kinds


def is_mask(where: Any) -> bool:
    """Tell whether `where` gives a value for each row, in place of conditions."""
    if hasattr(where, "__array__"):
        return True
    first = where[0] if isinstance(where, list | tuple) and where else None
    return isinstance(first, bool | np.bool_)


def as_mask(where: Any) -> ChosenRows:
    """Return the rows at which a boolean mask is true. A missing value is not, as in pandas."""
    if str(getattr(where, "dtype", None)).lower() in _NULLABLE_BOOLEANS:
        where = where.fill_null(False) if hasattr(where, "fill_null") else where.fillna(False)
        where = np.asarray(where, bool)
    flags = np.asarray(where)
    if flags.dtype != bool or flags.ndim != 1:
        raise InputError(
            f"A mask for where needs True or False for each row, in one dimension. This has "
            f"{flags.dtype} values in the shape {flags.shape}. Flatten a mask of pixels in the "
            'order of the rows, as in mask.transpose("y", "x").values.ravel().'
        )
    return ChosenRows.of([flags])


def as_conditions(where: Any) -> tuple[Condition, ...]:
    """Return what the user gave as conditions: triples, or text such as "day>=2025-01-01"."""
    if not isinstance(where, list | tuple) or _is_triple(where):
        where = [where]
    return tuple(map(_as_condition, where))


def _is_triple(item: Any) -> bool:
    if not (isinstance(item, list | tuple) and len(item) == 3):
        return False
    name, operator, _ = item
    return isinstance(name, str) and isinstance(operator, str) and operator in (*OPERATORS, "=")


def _as_condition(item: Any) -> Condition:
    if isinstance(item, Condition):
        return item
    if isinstance(item, str):
        return _parsed(item)
    if not _is_triple(item):
        raise InputError(
            f"where takes a boolean mask, or a list of (name, operator, value) that must all hold, "
            f"with the operators {listed(OPERATORS)}. It was given {item!r:.200}."
        )
    name, operator, value = item
    is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    if is_list != (operator in _TAKE_A_LIST):
        wanted = 'one value. For several, use "in"' if is_list else "a list of values"
        raise InputError(f'where: "{name} {operator}" takes {wanted}.')
    values = tuple(_plain(each, name) for each in (value if is_list else [value]))
    if isinstance(value, set | frozenset):  # the order of a set differs from run to run
        values = tuple(sorted(values, key=str))
    return Condition(name, "==" if operator == "=" else operator, values)


def _plain(value: Any, name: str) -> Value:
    """Return a value as JSON can hold it."""
    if value is None or type(value).__name__ == "NAType" or value != value:
        raise InputError(f'where: "{name}" is compared with a missing value, which nothing equals.')
    if isinstance(value, np.datetime64):
        return str(value.astype("M8[D]") if value == value.astype("M8[D]") else value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal):
        return str(value)
    plain = value.item() if isinstance(value, np.generic) else value
    if not isinstance(plain, Value):
        raise InputError(
            f'where: "{name}" is compared with a {type(value).__name__}. Give a number, text, a '
            "date, True or False."
        )
    return plain


def _parsed(text: str) -> Condition:
    """Read NAME OPERATOR VALUE. The value stays text: nothing is ever evaluated."""
    text = text.strip()
    quoted = _QUOTED_NAME.match(text)
    found = _OPERATOR.search(text, quoted.end() if quoted else 0)
    name = _unquoted(text[: found.start()]) if found else ""
    value = text[found.end() :].strip() if found else ""
    if not (found and name and value):
        raise InputError(
            f"where (--where): {text!r:.200} is not a name, an operator and a value, such as "
            f"'age>=18' or 'city in Oslo,Bergen'. The operators are {listed(OPERATORS)}."
        )
    operator = " ".join(found[0].lower().split())
    if operator in _TAKE_A_LIST:
        return Condition(name, operator, _items(value))
    is_one_quoted_text = value[0] in _QUOTES and value.find(value[0], 1) == len(value) - 1
    if not is_one_quoted_text and _LOGIC.search(value):
        raise InputError(
            f"where (--where): {text!r:.200} holds more than one comparison. Give --where once for "
            'each, or use "in" for alternatives. If it is all one value, put that in quotes.'
        )
    return Condition(name, "==" if operator == "=" else operator, (_unquoted(value),))


def _items(text: str) -> tuple[str, ...]:
    """Read a list such as a,b or ('a', 'b')."""
    if text[0] + text[-1] in ("()", "[]", "{}"):
        text = text[1:-1].strip()
    quote = "'" if text.startswith("'") else '"'
    try:
        items = next(csv.reader([text], quotechar=quote, skipinitialspace=True), [])
    except csv.Error as error:
        raise InputError(f"where (--where): {text!r:.200} is not a list ({error}).") from None
    return tuple(_unquoted(item) for item in items if item.strip())


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in _QUOTES else text
