"""Whether the conditions of `where` hold for the values of an Arrow column."""

import operator
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from streampca.core.tiles import Array
from streampca.data.where import Condition, Value
from streampca.errors import InputError, listed

_ORDERS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_TRUTH = {"true": True, "false": False, "1": True, "0": False}
# With the year first, the month and the day cannot be mistaken for each other.
_YEAR_FIRST = re.compile(
    r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)"
    r"(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d(?:\.\d+)?))?)?(?P<offset>Z|[+-]\d\d(?::?\d\d)?)?)?"
)
_YEARS_IN_NANOSECONDS = range(1678, 2262)
_PERIODS = {"Y": re.compile(r"\d{4}"), "M": re.compile(r"\d{4}-\d\d")}
_YEAR_LAST = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d{4}")
_PADDED_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def refuse_unknown(conditions: Sequence[Condition], names: Sequence[str], subject: object) -> None:
    """Refuse a condition on a name that is not among `names`."""
    for condition in conditions:
        if condition.name not in names:
            there = f"The names are: {listed(names, 40)}" if names else "Its rows have no labels"
            raise InputError(
                f'{subject}: where (--where) names "{condition.name}", which is not there. {there}.'
            )


def all_hold(conditions: Sequence[Condition], table: Any, subject: object) -> Array:
    """Return whether each row of an Arrow table or batch meets all the conditions."""
    passing = np.ones(table.num_rows, bool)
    for condition in conditions:
        passing &= holds(condition, table.column(condition.name), subject)
    return passing


def holds(condition: Condition, column: Any, subject: object) -> Array:
    """Return whether each value meets the condition. A missing one meets only "not in"."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if _is_text(column.type):  # each distinct text is read once
        column = column.cast(pa.large_string()).dictionary_encode()
    passing = np.full(len(column), condition.operator == "not in")
    present = column.is_valid().to_numpy(zero_copy_only=False)
    if not present.any():
        return passing
    if types.is_dictionary(column.type):
        compare = _ranked if goes_by_rank(condition, column.type) else _compared
        of_each = compare(condition, column.dictionary, subject)
        passing[present] = of_each[column.indices.drop_null().to_numpy()]
    else:
        passing[present] = _compared(condition, column.drop_null(), subject)
    return passing


def may_hold(condition: Condition, least_and_most: Any, subject: object) -> bool:
    """Tell whether a column may meet the condition, given an Arrow array of its extremes."""
    if condition.operator in ("!=", "not in") or least_and_most.null_count:
        return True
    if condition.operator not in _ORDERS:
        return any(
            may_hold(Condition(condition.name, "<=", (value,)), least_and_most, subject)
            and may_hold(Condition(condition.name, ">=", (value,)), least_and_most, subject)
            for value in condition.values
        )
    if _is_text(least_and_most.type) and not _sorts_as_text(condition, least_and_most.to_pylist()):
        return True
    return bool(holds(condition, least_and_most, subject).any())


def goes_by_rank(condition: Condition, kind: Any) -> bool:
    """Tell whether the order of a column's categories decides, as in low < mid < high."""
    return condition.operator in _ORDERS and types.is_dictionary(kind) and kind.ordered


def _ranked(condition: Condition, categories: Any, subject: object) -> Array:
    """Compare ordered categories by their positions, as pandas does."""
    equal = _compared(replace(condition, operator="=="), categories, subject)
    if equal.any():
        return np.asarray(_ORDERS[condition.operator](np.arange(len(equal)), equal.argmax()))
    if not _is_text(categories.type):  # numbers and dates have an order of their own too
        return _compared(condition, categories, subject)
    raise InputError(
        f"{subject}: cannot tell where {condition}: that is none of its ordered categories, which "
        f'are {listed(categories.to_pylist(), 20)}. Name one of them, or use "in".'
    )


def _is_text(kind: Any) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def _compared(condition: Condition, column: Any, subject: object) -> Array:
    """Compare a column that has no missing value."""
    try:
        cells, values = _comparable(condition, column)
    except (ValueError, InvalidOperation, OverflowError) as error:
        raise InputError(f"{subject}: cannot tell where {condition}: {error}.") from None
    if condition.operator in _ORDERS:
        return np.asarray(_ORDERS[condition.operator](cells, values[0]), bool)
    if len(values) == 1:
        is_among = np.asarray(cells == values[0], bool)
    elif cells.dtype.kind in "OiuM":  # NumPy would round large integers to floats
        is_among = _is_among(cells, values)
    else:
        is_among = np.isin(cells, np.array(values, cells.dtype))
    return is_among if condition.operator in ("==", "in") else ~is_among


def _is_among(cells: Array, values: list[Any]) -> Array:
    if cells.dtype.kind == "M":
        return np.isin(cells, np.array(values, "M8"))
    wanted = set(values)
    if cells.dtype.kind == "O":
        return np.fromiter((cell in wanted for cell in cells), bool, len(cells))
    limits = np.iinfo(cells.dtype)
    whole = [value for value in wanted if limits.min <= value <= limits.max and value % 1 == 0]
    return np.isin(cells, np.array([int(value) for value in whole], cells.dtype))


def _comparable(condition: Condition, column: Any) -> tuple[Array, list[Any]]:
    """Return the column and the condition's values as the same kind of thing."""
    kind, values = column.type, condition.values
    if _is_text(kind):
        read = _reader_of_text(condition)
        cells = np.array([read(text) for text in column.to_pylist()], object)
        return cells, [read(value) for value in values]
    if types.is_boolean(kind):
        return column.to_numpy(zero_copy_only=False), [_truth(value) for value in values]
    if types.is_integer(kind) or types.is_floating(kind):
        return column.to_numpy(), [_number(value) for value in values]
    if types.is_decimal(kind):
        return np.array(column.to_pylist(), object), [_decimal(value) for value in values]
    if types.is_timestamp(kind) or types.is_date(kind):
        return _comparable_times(values, column)
    raise ValueError(f"it holds {kind}, and only numbers, text, dates and booleans are compared")


def _comparable_times(values: Sequence[Value], column: Any) -> tuple[Array, list[Any]]:
    """Return times and the values beside them. A year or a month means all of it, as in xarray."""
    zone = getattr(column.type, "tz", None)
    for unit, spelling in _PERIODS.items():
        if all(spelling.fullmatch(str(value)) for value in values):
            local = pc.local_timestamp(column) if zone else column
            periods = local.to_numpy(zero_copy_only=False).astype(f"M8[{unit}]")
            return periods, [np.datetime64(str(value)) for value in values]
    moments = [_moment(value, zone) for value in values]
    cells = column.to_numpy(zero_copy_only=False)
    # NumPy compares in the finer unit, in which a far year would overflow.
    if any(int(str(moment)[:4]) not in _YEARS_IN_NANOSECONDS for moment in moments):
        cells = cells.astype("M8[us]")
    return cells, moments


def _reader_of_text(condition: Condition) -> Callable[[Any], Any]:
    """Return how text is read for a comparison, so that "10" comes after "9"."""
    values, is_ordered = condition.values, condition.operator in _ORDERS
    if any(isinstance(value, bool) for value in values):
        return _truth
    if not all(isinstance(value, str) for value in values):
        return _decimal
    if all(_YEAR_FIRST.fullmatch(str(value)) for value in values):
        read = _sortable_utc if any(map(_offset, values)) else _sortable_date
        return read if is_ordered else partial(_date_or_text, read)
    with suppress(ValueError):
        if is_ordered and _decimal(values[0]).is_finite():
            return _decimal
    if is_ordered and _YEAR_LAST.match(str(values[0])):
        return _sortable_date  # which refuses it
    return str


def _sorts_as_text(condition: Condition, extremes: list[str]) -> bool:
    """Tell whether the least and the greatest text are the extremes for the condition too."""
    read = _reader_of_text(condition)
    return read is str or (read is _sortable_date and all(map(_PADDED_DATE.match, extremes)))


def _truth(value: Value) -> bool:
    if (word := str(value).strip().lower()) not in _TRUTH:
        raise ValueError(f"{value!r:.80} is neither true nor false")
    return _TRUTH[word]


def _number(value: Value) -> int | float:
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        return int(value)
    return float(_decimal(value))


def _decimal(value: Value) -> Decimal:
    with suppress(InvalidOperation):
        if not (number := Decimal(str(value))).is_nan():
            return number
    raise ValueError(f"{value!r:.80} is not a number")


def _sortable_date(value: Value) -> str:
    """Return a date as text that sorts by its own clock. It need not be a day of our calendar."""
    found = _YEAR_FIRST.fullmatch(str(value).strip())
    if not found:
        raise ValueError(
            f"{value!r:.80} is not a date with the year first, such as 2025-01-31 or "
            "2025-01-31T12:00. In other spellings the day and the month can be mistaken"
        )
    year, month, day, hour, minute, second = (part or "0" for part in found.groups()[:-1])
    return f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}:{minute:0>2}:{Decimal(second):012.9f}"


def _offset(value: Value) -> str | None:
    """Return what a time says of its zone, such as Z or +01:00."""
    found = _YEAR_FIRST.fullmatch(str(value).strip())
    return found["offset"] if found else None


def _sortable_utc(value: Value) -> str:
    """Return a time in UTC as text that sorts. One with no offset is taken to be in UTC."""
    text, offset = _sortable_date(value), _offset(value)
    if offset in (None, "Z"):
        return text
    minute, _, second = text.rpartition(":")  # Python's times would lose the nanoseconds
    moment = datetime.fromisoformat(f"{minute}{offset}").astimezone(UTC)
    return f"{moment.replace(tzinfo=None).isoformat(timespec='minutes')}:{second}"


def _date_or_text(read: Callable[[Value], str], value: Value) -> str:
    return read(value) if _YEAR_FIRST.fullmatch(str(value).strip()) else str(value)


def _moment(value: Value, zone: str | None) -> np.datetime64:
    """Return a time in the column's terms. One with no offset is in the column's own zone."""
    # NumPy picks the unit by the digits, and nanoseconds reach only from 1678 to 2262.
    local = np.datetime64(_sortable_utc(value).rstrip("0").removesuffix("."))
    if zone is None or _offset(value):
        return local
    zoned = pc.assume_timezone(
        pa.array(np.array([local])), zone, ambiguous="earliest", nonexistent="latest"
    )
    return np.datetime64(zoned.to_numpy()[0])


def sortable_value(value: Value) -> tuple[str, str]:
    """Return the kind of a number or a time, and one spelling of it. Raise ValueError for text."""
    if _YEAR_FIRST.fullmatch(str(value).strip()):
        return "UTC" if _offset(value) else "time", _sortable_utc(value)
    if _PERIODS["M"].fullmatch(str(value)):
        return "month", str(value)
    with suppress(ValueError):
        return "number", str(int(_truth(value)))
    return "number", str(_decimal(value))
