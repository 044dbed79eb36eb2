"""`where`, `weights` and `keep` for an array, served from the labels beside it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.data.derived.rows import rows_where
from streampca.data.derived.weights import checked_weights
from streampca.data.labels import Recipe
from streampca.data.options import ReadOptions
from streampca.data.provenance import Provenance
from streampca.data.selectors import match
from streampca.data.source import Block, Part, PartSizing, Source
from streampca.errors import InputError, listed
from streampca.fs.digests import content_digest

# The size of a label is measured on so many rows.
_SAMPLE_ROWS = 256


def with_row_fields(
    source: Source, reading: ReadOptions, *, is_scored: bool
) -> tuple[Source, ReadOptions]:
    """Apply the options that name row labels, and return the options that are left.

    Rows that are only scored need no weights.
    """
    if reading.where:
        source = rows_where(source, reading.where)
        reading = replace(reading, where=None)
    fields = source.labels.fields
    if not fields:
        return source, reading
    weights = _weight_field(source, reading)
    kept = _kept_fields(source, reading)
    if weights is not None:
        reading = replace(reading, weights=None)
    if reading.keep is not None:
        reading = replace(reading, keep=None)
    if is_scored:
        weights = None
    if weights is None and not kept:
        return source, reading
    return _with_fields(source, _Fields(kept=kept, weights=weights)), reading


def _weight_field(source: Source, reading: ReadOptions) -> str | None:
    """Return the label that `weights` names, or None if it may mean one of the array's columns."""
    name, fields = reading.weights, source.labels.fields
    if not isinstance(name, str) or name in (source.schema.names or ()):
        return None
    if name in fields:
        return name
    if reading.given("weights") and not name.removeprefix("-").isdecimal():
        raise InputError(
            f'{source.name}: weights (--weights) names "{name}", which is neither a column nor a '
            f"label of the rows. The labels are: {listed(fields, 40)}."
        )
    return None


def _kept_fields(source: Source, reading: ReadOptions) -> list[str]:
    """Return the labels that go beside the scores."""
    fields = source.labels.fields
    kept = list(source.labels.own) if reading.labelled else []
    for selector in reading.keep or ():
        # Labels lie beside the columns, so they have no positions.
        found = match([selector], fields, width=0, subject=source.name, required=False)
        if not found and reading.given("keep"):
            raise InputError(
                f'{source.name}: keep (--keep) names "{selector}", which is no label of its rows. '
                f"The labels are: {listed(fields, 40)}."
            )
        kept += [fields[position] for position in found]
    return list(dict.fromkeys(kept))


@dataclass(frozen=True, kw_only=True)
class _Fields:
    """Which labels are put on the blocks."""

    kept: Sequence[str]
    weights: str | None

    @property
    def names(self) -> list[str]:
        """All that must be read."""
        return list(dict.fromkeys([*self.kept, *filter(None, [self.weights])]))

    def read(
        self, recipe: Recipe, read: Callable[..., Iterator[Block]], *chunks: Any
    ) -> Iterator[Block]:
        """Yield a part's blocks with their labels."""
        table, stop = recipe(), 0
        for block in read(*chunks):
            start, stop = stop, stop + block.values.shape[0]
            labels = table[start:stop]
            if self.weights is not None:
                weights = np.asarray(labels[self.weights].to_numpy(), np.float64)
                block = replace(block, weights=checked_weights(weights, block.place))
            yield replace(block, keep=_plain(labels.select(self.kept))) if self.kept else block


def _with_fields(source: Source, wanted: _Fields) -> Source:
    """Return the source with its blocks' weights and kept columns taken from its labels."""
    labels, names, rows = source.labels, wanted.names, source.rows or 0
    sample = labels.recipe(names, 0, min(rows, _SAMPLE_ROWS))()
    if wanted.weights is not None:
        _refuse_unless_numbers(sample.schema.field(wanted.weights), source.name)
    row_bytes = _plain(sample).nbytes // max(len(sample), 1)

    def parts(sizing: PartSizing) -> Iterator[Part]:
        stop = 0
        for part in source.parts(sizing):
            start, stop = stop, stop + (part.rows or 0)
            yield replace(
                part,
                read=partial(wanted.read, labels.recipe(names, start, stop), part.read),
                memory=part.memory + 2 * row_bytes * (stop - start),
            )

    provenance = source.provenance
    if provenance.contents:  # labels in memory may change without the values
        of_labels = Provenance.of_memory(lambda: _digest(labels.recipe(names, 0, rows)()))
        provenance = Provenance.joined([provenance, of_labels])
    return replace(
        source,
        parts=parts,
        keep=_plain(sample.select(wanted.kept)).schema if wanted.kept else None,
        bands=None,  # the stamp of a band does not cover its labels
        provenance=provenance,
    )


def _refuse_unless_numbers(field: Any, subject: str) -> None:
    from pyarrow import types

    kind = field.type
    if not (types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)):
        held = "categories" if types.is_dictionary(kind) else kind
        raise InputError(f'{subject}: the weights "{field.name}" hold {held}, and not numbers.')


def _plain(table: Any) -> Any:
    """Return a table with its categories written out, as the columns that tables keep are."""
    import pyarrow as pa

    kinds = [
        kind.value_type if pa.types.is_dictionary(kind) else kind for kind in table.schema.types
    ]
    return table.cast(pa.schema(zip(table.column_names, kinds, strict=True)))


def _digest(table: Any) -> str:
    batches = _plain(table).combine_chunks().to_batches()
    return content_digest(*(np.frombuffer(batch.serialize(), np.uint8) for batch in batches))
