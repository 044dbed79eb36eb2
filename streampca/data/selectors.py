"""Choosing columns by names, globs, positions or a mask."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from numbers import Integral
from typing import Any

import numpy as np

from streampca.errors import InputError, listed

Selector = str | int


class NoSuchColumnError(InputError):
    """A selector matches nothing."""


class Mask(tuple[int, ...]):
    """The positions at which a boolean mask is true, and the length that the mask had."""

    length: int


def as_selectors(value: Any, option: str) -> tuple[Selector, ...]:
    """Return what the user gave for `option` as a tuple of names and positions."""
    if isinstance(value, Mask):
        return value
    is_several = isinstance(value, Iterable) and not isinstance(value, str)
    if is_several and getattr(getattr(value, "dtype", None), "kind", None) == "b":
        return _as_mask(value, option)
    items = list(value) if is_several else [value]
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        return _as_mask(items, option)
    if not all(isinstance(item, str | Integral) for item in items):
        raise InputError(f"{option} takes names or positions, not {value!r}.")
    return tuple(str(item) if isinstance(item, str) else int(item) for item in items)


def match(
    selectors: Sequence[Selector],
    names: Sequence[str] | None,
    width: int,
    subject: object,
    required: bool = True,
) -> list[int]:
    """Return the positions of the columns that are meant, in the order asked and each once.

    Unless `required`, a selector may match nothing.
    """
    if required and isinstance(selectors, Mask) and selectors.length != width:
        raise InputError(
            f"{subject}: has {width:,} columns, but the mask that chooses among them has "
            f"{selectors.length:,} values. Give one for each column, or give names or positions."
        )
    if not selectors:
        return []
    position = {name: index for index, name in reversed(list(enumerate(names or ())))}
    chosen: list[int] = []
    for selector in selectors:
        text = str(selector)
        if selector in position:
            found = [position[text]]
        elif text.removeprefix("-").isdecimal() and -width <= int(text) < width:
            found = [int(text) % width]
        else:
            found = [index for index, name in enumerate(names or ()) if fnmatchcase(name, text)]
        if required and not found:
            there = listed(names, 20) if names else f"unnamed, at positions 0 to {width - 1}"
            raise NoSuchColumnError(
                f'{subject}: has no column "{selector}". Its columns are {there}.'
            )
        chosen += found
    return list(dict.fromkeys(chosen))


def _as_mask(values: Any, option: str) -> Mask:
    """Return the positions of the true values, or refuse what is no row of booleans."""
    flags = np.asarray(values)
    if flags.dtype != bool or flags.ndim != 1:
        raise InputError(f"A mask for {option} needs True or False for each column, in one row.")
    mask = Mask(np.flatnonzero(flags).tolist())
    mask.length = len(flags)
    return mask
