"""Ruling out row groups unread, by the least and the greatest value that their footer states."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from streampca.data.comparisons import goes_by_rank, may_hold
from streampca.data.where import Condition
from streampca.errors import InputError
from streampca.formats.tables.columns import is_text, plain_kind

_TIME_UNITS = {"milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}


def ruled_out(metadata: Any, conditions: Sequence[Condition], kinds: Mapping[str, Any]) -> set[int]:
    """Return the row groups in which no row can meet the conditions.

    `kinds` are those of the stored columns by name. A condition on anything else rules out none.
    """
    flat = [each for each in conditions if each.name in kinds and not kinds[each.name].num_fields]
    if not flat:
        return set()
    leaves = map(metadata.schema.column, range(metadata.num_columns))
    # The path of a field of a struct can be the name of another column.
    position = {leaf.name: index for index, leaf in enumerate(leaves) if leaf.path == leaf.name}
    return {
        number
        for number in range(metadata.num_row_groups)
        for each in flat
        if each.name in position
        and not _may_pass(metadata.row_group(number), position[each.name], each, kinds[each.name])
    }


def _may_pass(group: Any, leaf: int, condition: Condition, kind: Any) -> bool:
    statistics = group.column(leaf).statistics
    if statistics is None or goes_by_rank(condition, kind):
        return True
    if statistics.has_null_count and statistics.null_count == group.num_rows:
        return condition.operator == "not in"
    try:
        extremes = _extremes(statistics, plain_kind(kind)) if statistics.has_min_max else None
        return extremes is None or may_hold(condition, extremes, "")
    # Long text is cut short, perhaps within a letter or a date. The rows themselves will tell.
    except (InputError, ValueError, TypeError, KeyError, OverflowError, pa.ArrowException):
        return True


def _extremes(statistics: Any, kind: Any) -> Any:
    """Return bounds on the values as an Arrow array. NaN, which old writers put there, is null."""
    stored = [statistics.min_raw, statistics.max_raw]
    if pa.types.is_timestamp(kind):  # Python's own times would lose the nanoseconds
        unit = _TIME_UNITS[json.loads(statistics.logical_type.to_json())["timeUnit"]]
        return pa.array(stored, pa.timestamp(unit, kind.tz))
    if pa.types.is_date(kind):
        return pa.array(stored, pa.date32())
    kind = pa.string() if is_text(kind) else kind
    return pa.array([statistics.min, statistics.max], kind, from_pandas=True)
