"""Read options as they are stored, in models, moments and the settings of a state folder."""

from collections.abc import Mapping
from typing import Any

from streampca.data.options import ReadOptions
from streampca.store.fields import check_fields

# The options that are stored. The schema holds the feature weights, and credentials are never
# written down.
OPTION_TYPES: Mapping[str, Any] = {
    "columns": list[str | int] | None,
    "exclude": list[str | int] | None,
    "keep": list[str | int] | None,
    "key": str | None,
    "sample_dims": list[str | int] | None,
    "weights": str | int | None,
    "preprocess": str | None,
    "sep": str | None,
    "decimal": str | None,
    "encoding": str | None,
    "skip_rows": int | None,
    "header": bool | int | None,
    "na_values": list[int | float] | None,
    "absent": str | None,
    "totals_over_chosen": bool | None,
}


def encode_reading(reading: ReadOptions) -> dict[str, Any]:
    """Return every option that is stored, as JSON values. One that was not given is None."""
    options = {name: getattr(reading, name) for name in OPTION_TYPES}
    options["preprocess"] = reading.preprocess_name
    return {
        name: list(value) if isinstance(value, tuple) else value for name, value in options.items()
    }


def decode_reading(stored: Mapping[str, Any], version: int) -> ReadOptions:
    """Undo `encode_reading`, for any format version."""
    if version == 1:
        stored = reading_from_version_1(stored)
    check_fields(stored, OPTION_TYPES)
    if unknown := stored.keys() - OPTION_TYPES.keys():
        raise ValueError(f'it has the unknown option "{min(unknown)}"')
    return ReadOptions(**stored)


def reading_from_version_1(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options of version 1 as version 2 says the same thing.

    Version 1 left out what was not given, and took the totals of "lognorm" after choosing columns.
    """
    options = encode_reading(ReadOptions()) | dict(stored)
    chose_columns = options["columns"] is not None or options["exclude"] is not None
    if options["preprocess"] == "lognorm" and chose_columns:
        options["totals_over_chosen"] = True
    return options
