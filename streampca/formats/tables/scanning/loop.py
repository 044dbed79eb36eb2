"""The loop that matches lines against a layout, and stores their numbers."""

import threading
from collections.abc import Callable
from functools import cache

import numpy as np

from streampca.core.compiled.code import Code, Memory, Value, Variable
from streampca.core.compiled.machine import vector_bytes
from streampca.core.tiles import Array
from streampca.formats.tables.scanning.decimals import POWERS, NumberReader
from streampca.formats.tables.scanning.layout import NO_CELL, NO_COLUMN, STEP_FIELDS
from streampca.formats.tables.scanning.spellings import LEAP_COLUMN, WHOLE
from streampca.formats.tables.scanning.words import (
    VECTOR_BYTES,
    byte_at,
    first_bit,
    lanes_that_end,
    word_at,
)

_DECLINED = -1
_compiling = threading.Lock()


def scan(text: Array, steps: Array, values: Array, decimal: str) -> int:
    """Fill each row of `values` from a line. Return the bytes read, or -1 if a line misfits."""
    if not vector_bytes():
        return _DECLINED
    with _compiling:
        loop = _loop()
    addresses = (array.ctypes.data for array in (text, steps, values, POWERS))
    return loop(*addresses, steps.size, *values.shape, ord(decimal))


@cache
def _loop() -> Callable[..., int]:
    """Write and compile the loop, which is the same for every layout."""
    code = Code(8)
    text_at, steps_at, values_at, powers_at, steps_size, rows, width, decimal = code.arguments
    text, steps = code.memory(text_at, np.int8), code.memory(steps_at, np.int64)
    values = code.memory(values_at, np.float64)
    numbers = NumberReader(code, powers=code.memory(powers_at, np.int64), decimal=decimal)
    position = Variable(code.index(0))
    with code.loop(0, rows) as row:
        with code.loop(0, steps_size, len(STEP_FIELDS)) as first:
            step = {name: steps[first + index] for index, name in enumerate(STEP_FIELDS)}
            _require(code, (word_at(text + position.value) & step["mask"]).equals(step["word"]))
            position.value += step["length"]
            is_unread = Variable(step["spelling"] > NO_CELL)
            with code.when(step["column"] > NO_COLUMN):
                number = numbers.read(text + position.value)
                values[row * width + step["column"]] = number.value
                with code.when(number.is_read):
                    position.value += number.length
                    is_unread.value = ~number.is_read
            with code.when(is_unread.value):
                _pass_over_cell(code, text, position, code.memory(step["spelling"], np.int64))
        with code.when(byte_at(text + position.value).equals(ord("\r"))):
            position.value += 1
        _require(code, byte_at(text + position.value).equals(ord("\n")))
        position.value += 1
    code.finish(position.value)
    return code.compile()


def _pass_over_cell(code: Code, text: Memory, position: Variable, spelling: Memory) -> None:
    """Follow a table of states to the end of a cell."""
    builder = code.builder
    state = Variable(code.index(0))
    again, within, after = (builder.append_basic_block() for _ in range(3))
    builder.branch(again)
    builder.position_at_end(again)
    state.value = spelling[state.value + byte_at(text + position.value)]
    builder.cbranch((state.value < 0).raw, after, within)

    builder.position_at_end(within)
    position.value += 1
    with code.when(spelling[state.value + LEAP_COLUMN] > 0):
        stop = (spelling + state.value + LEAP_COLUMN).view(np.int8)[0]
        letters = text[position.value, VECTOR_BYTES]
        is_control = (letters >> 5).equals(0)
        stops = is_control | letters.equals(ord('"')) | letters.equals(stop)
        position.value += first_bit(lanes_that_end(~stops))
    builder.branch(again)

    builder.position_at_end(after)
    _require(code, state.value.equals(WHOLE))


def _require(code: Code, condition: Value) -> None:
    """Decline the piece unless the condition holds."""
    with code.when(~condition):
        code.finish(_DECLINED)
