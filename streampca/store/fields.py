"""Checking stored JSON against the types that its decoder expects."""

import reprlib
from collections.abc import Mapping
from types import UnionType
from typing import Any, get_args, get_origin


def check_fields(stored: Mapping[str, Any], types: Mapping[str, Any]) -> None:
    """Raise ValueError unless each named field is there and of its type, such as `list[str]`."""
    for name, expected in types.items():
        if name not in stored:
            raise ValueError(f'it lacks "{name}"')
        if not _is_of_type(stored[name], expected):
            raise ValueError(f'its "{name}" cannot be {reprlib.repr(stored[name])}')


def _is_of_type(value: Any, expected: Any) -> bool:
    """Tell whether a JSON value has a type. A tuple stands for a list of that length."""
    container, members = get_origin(expected), get_args(expected)
    if container is UnionType:
        return any(_is_of_type(value, member) for member in members)
    if container is tuple:
        fits = type(value) is list and len(value) == len(members)
        return fits and all(map(_is_of_type, value, members))
    if container is None:
        return expected is object or type(value) is expected
    if type(value) is not container:
        return False
    items, item_type = value.values() if container is dict else value, members[-1]
    # A million names are checked at once.
    return set(map(type, items)) <= {item_type} or all(
        _is_of_type(item, item_type) for item in items
    )
