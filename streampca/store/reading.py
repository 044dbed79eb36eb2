"""Read options as they are stored, in models, moments and the settings of a state folder."""

from collections.abc import Mapping
from typing import Any

from streampca.data.options import ReadOptions


def encode_reading(reading: ReadOptions) -> dict[str, Any]:
    """Return every option that is stored, as JSON values. One that was not given is None.

    The schema holds the feature weights, and credentials are never written down.
    """
    options = {
        "columns": reading.columns,
        "exclude": reading.exclude,
        "keep": reading.keep,
        "key": reading.key,
        "sample_dims": reading.sample_dims,
        "weights": reading.weights,
        "preprocess": reading.preprocess_name,
        "sep": reading.sep,
        "decimal": reading.decimal,
        "encoding": reading.encoding,
        "skip_rows": reading.skip_rows,
        "header": reading.header,
        "na_values": reading.na_values,
        "absent": reading.absent,
        "totals_over_chosen": reading.totals_over_chosen,
    }
    return {
        name: list(value) if isinstance(value, tuple) else value for name, value in options.items()
    }


def decode_reading(stored: Mapping[str, Any], version: int) -> ReadOptions:
    """Undo `encode_reading`, for any format version."""
    if version == 1:
        stored = reading_from_version_1(stored)
    reading = ReadOptions(
        columns=stored["columns"],
        exclude=stored["exclude"],
        keep=stored["keep"],
        key=stored["key"],
        sample_dims=stored["sample_dims"],
        weights=stored["weights"],
        preprocess=stored["preprocess"],
        sep=stored["sep"],
        decimal=stored["decimal"],
        encoding=stored["encoding"],
        skip_rows=stored["skip_rows"],
        header=stored["header"],
        na_values=stored["na_values"],
        absent=stored["absent"],
        totals_over_chosen=stored["totals_over_chosen"],
    )
    if unknown := stored.keys() - encode_reading(reading).keys():
        raise ValueError(f'it has the unknown option "{min(unknown)}"')
    return reading


def reading_from_version_1(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options of version 1 as version 2 says the same thing.

    Version 1 left out what was not given, and took the totals of "lognorm" after choosing columns.
    """
    options = encode_reading(ReadOptions()) | dict(stored)
    chose_columns = options["columns"] is not None or options["exclude"] is not None
    if options["preprocess"] == "lognorm" and chose_columns:
        options["totals_over_chosen"] = True
    return options
