"""Showing that two filters let no row through both, from what a moments file keeps of them."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import product
from typing import Any

from streampca.data.where import Condition, Value
from streampca.fs.digests import digest


@dataclass(frozen=True, kw_only=True)
class _Term:
    """A condition on some name. Its values are comparable only with those of the same kind."""

    operator: str
    kind: str
    values: frozenset[Any]
    spellings: frozenset[str]  # digests of the values as they were given


Filter = dict[str, list[_Term]]  # by the digest of the name


def encode_filter(conditions: Sequence[Condition]) -> str:
    """Return conditions as JSON, which shows their numbers and dates but no name or other text."""
    terms = []
    for condition in conditions:
        read = list(map(_kind_and_value, condition.values))
        kinds, values = {kind for kind, _ in read}, sorted(value for _, value in read)
        kind = kinds.pop() if len(kinds) == 1 else "mixed"
        spellings = sorted(digest(str(value)) for value in condition.values)
        terms.append([digest(condition.name), condition.operator, kind, values, spellings])
    return json.dumps(sorted(terms), separators=(",", ":"))


def decode_filter(text: str) -> Filter:
    """Read what `encode_filter` gave."""
    terms: Filter = defaultdict(list)
    for name, operator, kind, values, spellings in json.loads(text):
        read = frozenset(map(Decimal, values) if kind == "number" else values)
        term = _Term(operator=operator, kind=kind, values=read, spellings=frozenset(spellings))
        terms[name].append(term)
    return terms


def are_disjoint(first: Filter, second: Filter) -> bool:
    """Tell whether a condition of one rules out all that a condition of the other lets through."""
    return any(
        _rules_out(one, other) or _rules_out(other, one)
        for name in first.keys() & second.keys()
        for one, other in product(first[name], second[name])
    )


def _rules_out(one: _Term, other: _Term) -> bool:
    """Tell whether no value meets both. Each pair of operators is known in one order only."""
    lists = one.operator in ("==", "in")
    if other.operator in ("!=", "not in"):
        return lists and one.spellings <= other.spellings
    face_away = (one.operator, other.operator) in (("<", ">="), ("<=", ">"), ("<", ">"))
    is_left_out = lists and other.operator in ("<", ">")
    # These meet at one value, so they hold whatever the order of the values is.
    if (face_away or is_left_out) and one.spellings == other.spellings:
        return True
    if one.kind != other.kind or one.kind == "mixed":
        return False
    if lists and other.operator in ("==", "in"):
        return one.values.isdisjoint(other.values)
    if one.kind == "text":
        return False
    if other.operator.startswith(">") and (lists or one.operator.startswith("<")):
        return _is_below(one, other)
    return lists and other.operator.startswith("<") and _is_below(other, one)


def _is_below(lower: _Term, upper: _Term) -> bool:
    """Tell whether all that one term lets through is less than all that the other does."""
    most, least = max(lower.values), min(upper.values)
    is_strict = lower.operator == "<" or upper.operator == ">"
    return bool(most < least or (most == least and is_strict))


def _kind_and_value(value: Value) -> tuple[str, str]:
    """Return a value in one spelling, as a column of any type would read it."""
    from streampca.data.comparisons import sortable_value

    with suppress(ValueError):
        return sortable_value(value)
    return "text", digest(str(value).strip())
