"""Lines read by Python, one at a time: slow, but it can say which line is at fault."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from streampca.data.source import Place
from streampca.errors import InputError

Objects = Sequence[dict[str, Any]]
_MISFITS = (pa.ArrowException, TypeError, ValueError, OverflowError)
_SHOWN_CHARACTERS = 60


def objects_in(piece: bytes, place: Place) -> Objects:
    """Return the object on each line that is not blank."""
    objects = []
    for row, line in enumerate(filter(bytes.strip, piece.split(b"\n"))):
        try:
            found = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{place(row)}: is not valid JSON ({getattr(error, 'msg', error)}). JSON Lines "
                "has one whole object on each line, in UTF-8. Correct or remove the line."
            ) from None
        if not isinstance(found, dict):
            raise InputError(
                f"{place(row)}: holds {_shown(found)}, not a JSON object with a key for each "
                "column. Correct or remove the line."
            )
        objects.append(found)
    return objects


def schema_of(objects: Objects) -> Any:
    """Return the keys, each with the kind that its values show."""
    names = dict.fromkeys(name for each in objects for name in each)
    return pa.schema([(name, _kind([each.get(name) for each in objects])) for name in names])


def column_of(objects: Objects, field: Any, place: Place) -> Any:
    """Return one key's values in the field's kind, or refuse the first that is of another."""
    cells = [each.get(field.name) for each in objects]
    if (column := _converted(cells, field.type)) is not None:
        return column
    row = next(row for row, cell in enumerate(cells) if _converted([cell], field.type) is None)
    raise InputError(
        f'{place(row)}: column "{field.name}" holds {_shown(cells[row])}, where other lines hold '
        f"{field.type}. Correct the line, or leave the column out with exclude (--exclude)."
    )


def _converted(cells: list[Any], kind: Any) -> Any:
    """Return the cells as an Arrow array, or None if any does not fit."""
    if any(_would_change(cell, kind) for cell in cells):
        return None
    with suppress(*_MISFITS):
        if pa.types.is_integer(kind):
            cells = [int(cell) if type(cell) is float else cell for cell in cells]
        return pa.array(cells, kind)
    return None


def _would_change(cell: Any, kind: Any) -> bool:
    """Tell whether Arrow would fit a value to a kind by dropping keys or digits, or respelling."""
    if isinstance(cell, dict) and pa.types.is_struct(kind):
        kinds = {field.name: field.type for field in kind}
        filled = ((key, value) for key, value in cell.items() if value is not None)
        return any(key not in kinds or _would_change(value, kinds[key]) for key, value in filled)
    if isinstance(cell, list) and pa.types.is_list(kind):
        inner = kind.value_type
        # Vectors are long, and floats hold any of their numbers.
        return inner != pa.float64() and any(_would_change(item, inner) for item in cell)
    if isinstance(cell, float) and pa.types.is_integer(kind):
        return not cell.is_integer()
    return isinstance(cell, bool | str) and kind not in (pa.bool_(), pa.string())


def _kind(cells: list[Any]) -> Any:
    """Return the kind of some values. Numbers prevail over a stray word, which is then refused."""
    for kind in (None, pa.uint64()):
        with suppress(*_MISFITS):
            if kind is None or all(type(cell) is int or cell is None for cell in cells):
                return pa.array(cells, kind).type
    if any(type(cell) in (int, float) for cell in cells):
        return pa.float64()
    lists = [cell for cell in cells if isinstance(cell, list)]
    return pa.list_(_kind([item for cell in lists for item in cell])) if lists else pa.string()


def _shown(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"
