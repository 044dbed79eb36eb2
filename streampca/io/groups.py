"""Choosing one array from a file that holds several."""

from collections.abc import Sequence

from streampca.errors import InputError
from streampca.io.features import listed
from streampca.io.reading import Reading


def choose_key(candidates: Sequence[str], subject: object, how: Reading) -> str:
    key = (how.key or "").strip("/")
    if key in candidates:
        return key
    if not candidates:
        raise InputError(f"{subject}: holds no numeric array of two or more dimensions.")
    there = listed(sorted(candidates), 30)
    if key:
        raise InputError(f'{subject}: has no array "{how.key}" (key, --key). It has: {there}.')
    if len(candidates) > 1:
        raise InputError(f"{subject}: holds several arrays: {there}. Choose one with key (--key).")
    return candidates[0]
