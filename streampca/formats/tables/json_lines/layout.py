"""The layout of one line, for the loop that reads all lines that share it."""

import json
import re
from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.formats.tables.scanning import spellings
from streampca.formats.tables.scanning.layout import Cell, Layout
from streampca.formats.tables.vectors import Shape

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
# What comes before a value, which is punctuation and keys, and then the value.
_VALUE = re.compile(rb"((?:[][{},\s]++|%b\s*+:)*+)(%b|[\w.+-]++)" % (_STRING, _STRING))


def layout_of(line: bytes, names: Sequence[str], shapes: Sequence[Shape]) -> Layout | None:
    """Return the layout of a valid line, or None if it lacks a value of the features."""
    found: list[tuple[bytes, bytes]] = []
    stop = 0
    while value := _VALUE.match(line, stop):
        found.append((value[1], value[2]))
        stop = value.end()
    # With each value replaced by its position, a real parser tells which are the features.
    numbered = b"".join(b"%b%d" % (before, position) for position, (before, _) in enumerate(found))
    positions = json.loads(numbered + line[stop:]) if found else {}
    columns: dict[int, int] = {}
    for name, shape in zip(names, shapes, strict=True):
        inside: Any = np.array(positions.get(name), object)
        if inside.shape != shape or not all(type(each) is int for each in inside.flat):
            return None
        columns.update(zip(inside.flat, count(len(columns))))
    cells = [
        Cell(before=before, column=columns[position], spelling=spellings.json_word())
        if position in columns
        else Cell(before=before, spelling=_spelling_like(text))
        for position, (before, text) in enumerate(found)
    ]
    return Layout(cells, end=line[stop:])


def _spelling_like(value: bytes) -> Array:
    """Return the spelling of values of the same kind. Another kind could be a new feature."""
    if value in (b"true", b"false"):
        return spellings.json_word("true", "false")
    return spellings.json_string() if value[:1] in b'"n' else spellings.json_number()
