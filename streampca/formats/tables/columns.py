"""What a column holds, judged by its Arrow type. Such a type is called its kind."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from streampca.formats.tables.index import declared_index

# Dates and bins that pandas stores as numbers.
_PANDAS_LABELS = ("pandas.period", "pandas.interval")
_SPARK_VECTOR_FIELDS = {"type", "size", "indices", "values"}


def plain_kind(kind: Any) -> Any:
    """Return the kind of the values behind a dictionary, run-end encoding or extension type."""
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return plain_kind(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType) and kind.extension_name not in _PANDAS_LABELS:
        return plain_kind(kind.storage_type)
    return kind


def is_number_kind(kind: Any) -> bool:
    """Tell whether each row holds one number."""
    if types.is_floating(kind) or types.is_integer(kind):  # asked of each column of each batch
        return True
    plain = plain_kind(kind)
    if plain is not kind:
        return is_number_kind(plain)
    return bool(types.is_decimal(kind) or types.is_boolean(kind))


def is_text(kind: Any) -> bool:
    """Tell whether this is one of Arrow's kinds of string."""
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def is_list(kind: Any) -> bool:
    """Tell whether this is one of Arrow's kinds of list."""
    checks = (
        types.is_list,
        types.is_large_list,
        types.is_fixed_size_list,
        types.is_list_view,
        types.is_large_list_view,
    )
    return any(check(kind) for check in checks)


def is_spark_vector(kind: Any) -> bool:
    """Tell whether this is the struct in which Spark ML stores dense and sparse vectors."""
    return bool(types.is_struct(kind)) and {field.name for field in kind} == _SPARK_VECTOR_FIELDS


def cell_kind(kind: Any) -> Any:
    """Return the kind of the single values in a column, however deep in vectors they lie."""
    kind = plain_kind(kind)
    if is_spark_vector(kind):
        return cell_kind(kind.field("values").type)
    return cell_kind(kind.value_type) if is_list(kind) else kind


def is_numeric(kind: Any) -> bool:
    """Tell whether a column can be read as features: it holds numbers, or vectors of them."""
    return is_number_kind(cell_kind(kind))


def is_vector(kind: Any) -> bool:
    """Tell whether each row holds a vector or tensor of numbers."""
    return is_numeric(kind) and not is_number_kind(kind)


def is_untyped(kind: Any) -> bool:
    """Tell whether a column was made from nulls alone, so that its kind says nothing."""
    return bool(types.is_null(plain_kind(kind)))


def holds_numbers(kind: Any) -> bool:
    """Tell whether there are numbers anywhere in a column, even inside a struct or a map."""
    kind = plain_kind(kind)
    if isinstance(kind, pa.BaseExtensionType):
        return False
    inner = (kind.field(index).type for index in range(kind.num_fields))
    return is_number_kind(kind) or any(map(holds_numbers, inner))


def feature_dtype(kinds: Iterable[Any]) -> np.dtype:
    """Return the float type in which columns of these kinds are put side by side."""
    cells = set(map(cell_kind, distinct(kinds)))
    return np.dtype(np.float32 if cells <= {pa.float16(), pa.float32()} else np.float64)


def distinct(kinds: Iterable[Any]) -> list[Any]:
    """Return each kind once. They are told apart as text, as not all can be put in a set."""
    return list({str(kind): kind for kind in kinds}.values())


def is_period_or_interval(kind: Any) -> bool:
    """Tell whether a column holds pandas' periods or intervals, and pandas can spell them."""
    return isinstance(kind, pa.BaseExtensionType) and kind.extension_name in _PANDAS_LABELS


def declared_labels(arrow_schema: Any) -> set[str]:
    """Return the columns that pandas wrote from an index, or from dates or bins."""
    index = (level for level in declared_index(arrow_schema) if isinstance(level, str))
    return {*index, *_disguised(arrow_schema)}


def stored_index(arrow_schema: Any) -> list[str]:
    """Return the columns that pandas wrote from an index, if their values say what it held."""
    index = [level for level in declared_index(arrow_schema) if isinstance(level, str)]
    return index if index and _disguised(arrow_schema).isdisjoint(index) else []


def _disguised(arrow_schema: Any) -> set[str]:
    """Return the dates and bins that look like numbers, as pandas has not told Arrow of them."""
    return {
        field.name
        for field in arrow_schema
        if field.metadata
        and field.metadata.get(b"ARROW:extension:name", b"").decode() in _PANDAS_LABELS
    }
