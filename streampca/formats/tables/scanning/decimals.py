"""The part of the loop that turns a decimal number into the nearest float64.

A number is spelt as in JSON. Its digits make one 64-bit integer. A short one is divided by a power
of ten, and any other is multiplied by the first 128 bits of one, as in the method of Eisel and
Lemire. What that cannot settle is not read: more digits, a tie, and the ends of the range.
"""

from dataclasses import dataclass

import numpy as np

from streampca.core.compiled.code import Code, Memory, Value, Variable
from streampca.core.tiles import Array
from streampca.formats.tables.cells import FIRST_ROUNDED
from streampca.formats.tables.scanning.layout import WORD_BYTES
from streampca.formats.tables.scanning.words import (
    VECTOR_BYTES,
    byte_at,
    first_bit,
    lanes_that_end,
    leading_zeros,
    multiply_add,
    word_at,
)

# Below the least power lie subnormal numbers. Above the greatest, all are past FIRST_ROUNDED.
_LEAST_POWER, _GREATEST_POWER = -307, 15
_LONGEST_EXPONENT = 3
_FRACTION_BITS, _EXPONENT_BIAS = 52, 1023
_POWER_FIELDS = ("high", "low", "twos", "exact")


def _powers() -> Array:
    """Return each power of ten as 128 bits times a power of two, rounded down, and as it is."""
    rows = []
    for power in range(_LEAST_POWER, _GREATEST_POWER + 1):
        exact = 10 ** abs(power)
        twos = exact.bit_length() - 128 if power >= 0 else -exact.bit_length() - 127
        bits = exact << -twos if power >= 0 else (1 << -twos) // exact
        rows.append([*divmod(bits, 2**64), twos % 2**64, exact if power >= 0 else 0])
    return np.array(rows, np.uint64)


POWERS = _powers()


@dataclass(frozen=True, kw_only=True)
class Number:
    """What was found at a place in the text."""

    is_read: Value
    value: Value  # NaN unless it is read
    length: Value


class NumberReader:
    """Writes the code that reads a number."""

    def __init__(self, code: Code, *, powers: Memory, decimal: Value) -> None:
        """`powers` holds POWERS, and `decimal` is the byte of the decimal mark."""
        self._code, self._powers, self._decimal = code, powers, decimal

    def read(self, text: Memory) -> Number:
        """Read the number with which the text starts. The caller checks what follows it."""
        code, one = self._code, self._code.index(1)
        letters = text[0, VECTOR_BYTES]  # digits past these are left to the caller, who declines
        others = lanes_that_end((letters > ord("0") - 1) & (letters < ord("9") + 1))
        sign = byte_at(text).equals(ord("-")).choose(one, 0)
        whole = first_bit(others >> sign)
        point = sign + whole
        has_point = byte_at(text + point).equals(self._decimal)
        fraction = has_point.choose(first_bit(others >> (point + 1)), 0)
        has_leading_zero = byte_at(text + sign).equals(ord("0")) & (whole > 1)
        is_read = Variable((whole > 0) & ~has_leading_zero & (~has_point | (fraction > 0)))
        length = Variable(point + has_point.choose(fraction + 1, 0))

        digits = self._append(code.index(0), text + sign, whole, is_read)
        digits = self._append(digits, text + point + 1, fraction, is_read)
        power = Variable(code.index(0) - fraction)
        letter = byte_at(text + length.value)
        with code.when(letter.equals(ord("e")) | letter.equals(ord("E"))):
            after = byte_at(text + length.value + 1)
            is_negative = after.equals(ord("-"))
            start = length.value + (is_negative | after.equals(ord("+"))).choose(one, 0) + 1
            count = first_bit(others >> start)
            exponent = self._append(code.index(0), text + start, count, is_read)
            power.value += is_negative.choose(code.index(0) - exponent, exponent)
            is_read.value &= (count > 0) & ~(count > _LONGEST_EXPONENT)
            length.value = start + count

        size = self._nearest_float(digits, power.value, is_read)
        signed = (size.view(np.int64) | (sign << 63)).view(np.float64)
        value = is_read.value.choose(signed, np.nan)
        return Number(is_read=is_read.value, value=value, length=length.value)

    def _power(self, power: Value, field: str) -> Value:
        """Return one field of a power of ten."""
        row = (power - _LEAST_POWER) * len(_POWER_FIELDS)
        return self._powers[row + _POWER_FIELDS.index(field)]

    def _append(self, earlier: Value, text: Memory, count: Value, is_read: Variable) -> Value:
        """Return an unsigned integer with `count` more digits, which are taken a word at a time."""
        code, number = self._code, Variable(earlier)
        with code.loop(0, count, WORD_BYTES) as start:
            taken = code.math("smin", count - start, WORD_BYTES)
            # The bytes after the digits are shifted out, and leading zeros are shifted in.
            word = word_at(text + start) << ((code.index(WORD_BYTES) - taken) * 8)
            scale = self._power(taken, "exact")
            overflow, number.value = multiply_add(number.value, scale, _value_of_digits(word))
            is_read.value &= overflow.equals(0)
        return number.value

    def _nearest_float(self, digits: Value, power: Value, is_read: Variable) -> Value:
        """Return digits × 10^power, correctly rounded."""
        code, size = self._code, Variable(self._code.constant(0))
        # If float64 holds both the digits and the divisor, the division alone rounds.
        are_exact = (digits >> (_FRACTION_BITS + 1)).equals(0)
        are_exact &= ~(power > 0) & ~(power < -_GREATEST_POWER)
        with code.when(are_exact):
            divisor = self._power(code.index(0) - power, "exact")
            size.value = digits.astype(np.float64) / divisor.astype(np.float64)
        with code.when(~are_exact):
            size.value = self._rounded_product(digits, power, is_read)
            # Arrow's path decides whether larger numbers are whole ones that need more digits.
            is_read.value &= size.value < FIRST_ROUNDED
        return size.value

    def _rounded_product(self, digits: Value, power: Value, is_read: Variable) -> Value:
        """Return the same for any digits, by way of a product of 128 bits."""
        code = self._code
        known = code.math("smax", code.math("smin", power, _GREATEST_POWER), _LEAST_POWER)
        shift = leading_zeros(digits | 1)
        carry, _ = multiply_add(digits << shift, self._power(known, "low"), 0)
        high, low = multiply_add(digits << shift, self._power(known, "high"), carry)
        # The first bit of `high` is bit 63 or 62. The float keeps 53 bits, and the next is a half.
        dropped = (high >> 63) + (62 - _FRACTION_BITS)
        half = code.index(1) << (dropped - 1)
        rest = high & (half * 2 - 1)
        # The true product is up to two units of `low` larger. That matters only next to a tie.
        may_tie = (rest.equals(half) & low.equals(0)) | (rest.equals(half - 1) & low.equals(-1))
        is_read.value &= known.equals(power) & ~may_tie
        rounded = ((high >> (dropped - 1)) + 1) >> 1
        twos = self._power(known, "twos") + 128 + dropped - shift
        # The first bit of `rounded` adds one to the exponent, or two if rounding has carried.
        bits = ((twos + (_FRACTION_BITS + _EXPONENT_BIAS - 1)) << _FRACTION_BITS) + rounded
        return (~digits.equals(0)).choose(bits, 0).view(np.float64)


def _value_of_digits(word: Value) -> Value:
    """Return the number that eight digits spell: neighbours are joined in twos, fours and eight."""
    ones = word & 0x0F0F0F0F0F0F0F0F
    twos = (ones * 10 + (ones >> 8)) & 0x00FF00FF00FF00FF
    fours = (twos * 100 + (twos >> 16)) & 0x0000FFFF0000FFFF
    return (fours * 10_000 + (fours >> 32)) & 0xFFFFFFFF
