"""Row labels that are whole columns with a value for each row, such as `obs` or an index."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from streampca.data.labels import NO_LABELS, ChosenRows, Recipe, RowLabels


class LabelColumns(RowLabels):
    """Columns that are each read when they are first asked for, and then stay in memory."""

    def __init__(
        self,
        read: Callable[[str], Any],
        *,
        fields: Sequence[str],
        own: Sequence[str] = (),
        index_name: str | None = None,
    ) -> None:
        """`read` returns a field as an Arrow array. `own` are among the `fields`.

        `index_name` is the input's name for the own field, such as "barcode" for `obs_names`.
        """
        self.column = cache(read)
        self.index_name = index_name
        self._fields, self._own = tuple(fields), tuple(own)

    @property
    def fields(self) -> Sequence[str]:
        return self._fields

    @property
    def own(self) -> Sequence[str]:
        return self._own

    def recipe(self, names: Sequence[str], start: int, stop: int) -> Recipe:
        import pyarrow as pa

        # A slice would be sent to a worker with the whole column behind it, so it is copied.
        columns = [pa.concat_arrays([self.column(name)[start:stop]]) for name in names]
        return partial(pa.table, dict(zip(names, columns, strict=True)))

    def only(self, chosen: ChosenRows) -> RowLabels:
        return LabelColumns(
            lambda name: self.column(name).filter(chosen.between(0, chosen.length)),
            fields=self.fields,
            own=self.own,
            index_name=self.index_name,
        )

    def followed_by(self, others: Sequence[RowLabels]) -> RowLabels:
        """Return the fields that all have."""
        several = [each for each in (self, *others) if isinstance(each, LabelColumns)]
        if len(several) <= len(others):
            return NO_LABELS
        shared = [name for name in self.fields if all(name in each.fields for each in several)]
        own = [name for name in self.own if name in shared]
        return LabelColumns(
            partial(_joined, several), fields=shared, own=own, index_name=self.index_name
        )


def _joined(several: Sequence[LabelColumns], name: str) -> Any:
    """Return one field of several inputs. Where their types do not fit together, it is text."""
    import pyarrow as pa

    tables = [pa.table({name: each.column(name)}) for each in several]
    try:
        joined = pa.concat_tables(tables, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        as_text = pa.schema({name: pa.large_string()})
        joined = pa.concat_tables([table.cast(as_text) for table in tables])
    column = joined.column(name).combine_chunks()
    kind = column.type
    if not (pa.types.is_dictionary(kind) and kind.ordered):
        return column
    # Pooled categories stand as they were met, which is an order only if every input has it.
    orders = [getattr(each.column(name), "dictionary", None) for each in several]
    is_shared = all(order == column.dictionary for order in orders)
    return column.cast(pa.dictionary(kind.index_type, kind.value_type, ordered=is_shared))
