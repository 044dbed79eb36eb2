"""Which columns of a table are features, and how a batch of them becomes a block."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from streampca.core.tiles import Array
from streampca.data.derived.weights import checked_weights
from streampca.data.options import ReadOptions, match
from streampca.data.schema import Schema, Table
from streampca.data.source import Block, row_place
from streampca.errors import InputError, listed
from streampca.formats.tables.columns import (
    as_matrix,
    as_numbers,
    embedding,
    feature_dtype,
    is_list,
    is_numeric,
    is_text,
    side_by_side,
)
from streampca.formats.tables.numbers import Notation, is_missing, is_number

_ROW_LABEL = re.compile(r"|row\.?names|unnamed: \d+|__index_level_\d+__|__null_dask_index__", re.I)
_INTEGER_LABEL = re.compile(r"index|(.*[_ .])?(id|date)", re.I)
_ELEMENT = re.compile(r"\[\d+\]$")
_PEEK_ROWS = 65_536


@dataclass(frozen=True)
class Header:
    """What is known of a table before it is read."""

    name: str
    schema: Any
    # The first rows of some columns, for what their types do not tell.
    peek: Callable[[list[str], int], Any] | None = None
    labels: Collection[str] = ()  # indices and partition keys
    named: bool = True
    blank: Collection[str] = ()  # known to have no value in the first rows
    scan: Callable[[list[str]], Iterable[Any]] | None = None  # every row of some, in batches

    def default_features(self) -> list[str]:
        return [f.name for f in self.schema if is_numeric(f.type) and not self._is_label(f)]

    def _is_label(self, column: Any) -> bool:
        return bool(
            column.name in self.labels
            or _ROW_LABEL.fullmatch(column.name)
            or (_INTEGER_LABEL.fullmatch(column.name) and self._is_whole(column))
        )

    def _is_whole(self, column: Any) -> bool:
        """pandas turns a column of ids into floats as soon as one is missing."""
        if not (types.is_floating(column.type) and self.peek):
            return bool(types.is_integer(column.type))
        return not np.nansum(self._first_values(column.name) % 1)

    def is_blank(self, name: str) -> bool:
        if self.peek and types.is_floating(self.schema.field(name).type):
            return bool(np.isnan(self._first_values(name)).all())
        return name in self.blank

    def _first_values(self, name: str) -> Array:
        return np.asarray(self.peek([name], 1024)[name] if self.peek else (), np.float64)

    def pick(self, selectors: Sequence[Any] | None, required: bool = True) -> list[str]:
        names = self.schema.names
        return [names[at] for at in match(selectors or (), names, len(names), self.name, required)]

    def find(self, wanted: Sequence[str], there: str) -> list[str]:
        """This table's spelling of each name."""
        names = self.schema.names
        exact, loose = Counter(names), {_fold(name): name for name in names}
        alike = Counter(map(_fold, names)) + Counter(map(_fold, set(wanted) - exact.keys()))
        found = [
            name if name in exact or alike[_fold(name)] != 2 else loose.get(_fold(name), name)
            for name in wanted
        ]
        if lacking := [f'"{name}"' for name in found if name not in exact]:
            raise InputError(
                f"{self.name}: lacks the column {listed(lacking)}, which {there} has. "
                f"Its columns are {listed(names, 20)}."
            )
        if repeated := [name for name in found if exact[name] > 1]:
            raise InputError(
                f'{self.name}: has more than one column named "{repeated[0]}". Rename one of them.'
            )
        return found


@dataclass(frozen=True)
class Selection:
    """Columns are read in this order: features, then the weights, then those that are kept."""

    columns: tuple[str, ...]
    lengths: tuple[int | None, ...]  # of each embedding
    weights: str | None
    keep: Any
    dtype: np.dtype
    origin: str
    # Numeric columns that the first table lacks would be left out unasked. These were seen.
    seen: frozenset[str] | None = field(default=None, repr=False)
    exclude: tuple[Any, ...] = ()

    @property
    def numeric(self) -> list[str]:
        return [*self.columns, *([self.weights] if self.weights is not None else [])]

    @property
    def width(self) -> int:
        return sum(length or 1 for length in self.lengths)

    def names(self) -> tuple[str, ...]:
        return tuple(
            name if length is None else f"{name}[{at}]"
            for name, length in zip(self.columns, self.lengths, strict=True)
            for at in range(length or 1)
        )

    def locate(self, header: Header) -> list[str]:
        """The columns to read from this table or another of the same input."""
        found = header.find([*self.numeric, *(self.keep.names if self.keep else ())], self.origin)
        if self.seen is not None:
            new = [name for name in header.default_features() if _fold(name) not in self.seen]
            new = [name for name in new if not header.is_blank(name)]
            excluded = match([s for s in self.exclude if isinstance(s, str)], new, 0, "", False)
            if unasked := [name for at, name in enumerate(new) if at not in excluded]:
                raise InputError(
                    f'{header.name}: has the numeric column "{unasked[0]}", which {self.origin} '
                    "lacks or holds as text. Leave it out (--exclude), or choose the columns."
                )
        return found

    @cached_property
    def _plain(self) -> Any:
        """The schema of a batch that needs no work for each column, if there can be one."""
        kind = pa.from_numpy_dtype(self.dtype)
        simple = self.weights is None and not self.keep and not any(self.lengths)
        return pa.schema([(name, kind) for name in self.columns] if simple else [])

    def block(
        self, batch: Any, place: Callable[[int], str], notation: Notation | None = None
    ) -> Block:
        """`batch` has the columns that `locate` names."""
        if batch.schema.equals(self._plain):
            return Block(values=as_matrix(batch), place=place)
        notation, arrays = notation or Notation(), batch.columns
        pieces: list[Array] = []
        columns = zip(arrays, self.columns, self.lengths, strict=False)
        for plain, run in groupby(columns, lambda column: column[2] is None):
            if plain:
                pieces.append(side_by_side([as_numbers(a, n, place, notation) for a, n, _ in run]))
            else:
                pieces += [embedding(a, name, length or 0, place) for a, name, length in run]
        weights = keep = None
        if self.weights is not None:
            column = as_numbers(arrays[len(self.columns)], self.weights, place, notation)
            weights = checked_weights(side_by_side([column])[:, 0], place)
        if self.keep:
            kept = pa.table(list(arrays[len(self.numeric) :]), names=self.keep.names)
            try:
                keep = kept.cast(self.keep)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise InputError(
                    f"{place(0)}: from here on, a column to keep does not fit the type that it "
                    f"has in {self.origin} ({error}). Store it with one type."
                ) from error
        return Block(
            values=pieces[0] if len(pieces) == 1 else np.hstack(pieces),
            place=place,
            weights=weights,
            keep=keep,
        )


def select(
    header: Header, reading: ReadOptions, expected: Schema | None
) -> tuple[Selection, Schema, str]:
    """The selection, its features, and one line on what was used and what was not."""
    reading.refuse(header.name, "a table", "key", "sample_dims")
    names = header.schema.names
    keep = header.pick(reading.keep, reading.given("keep"))
    position = reading.weight_column(names, len(names), header.name)
    weights = None if position is None else names[position]
    asked = reading.given("columns") or reading.given("exclude")
    if expected is not None and expected.names and header.named and not asked:
        exact = set(names)
        columns = list(
            dict.fromkeys(n if n in exact else _ELEMENT.sub("", n) for n in expected.names)
        )
        others = expected.layout.other_columns if isinstance(expected.layout, Table) else None
        seen = None if others is None else [*columns, *others]
        origin = "the model"
    else:
        # Remembered positions mean something only in a table as wide as the first.
        if not (
            asked
            or expected is None
            or (expected.is_table and expected.subset and expected.stored.width == len(names))
        ):
            reading = replace(reading, columns=None, exclude=None)
        columns = _choose(header, reading, {*keep, weights})
        # Text here may be numbers in the next file: one stray word is all it takes.
        text = {f.name for f in header.schema if is_text(f.type)} - {*keep, *header.labels}
        seen = [name for name in names if name not in text] if reading.columns is None else None
        origin = header.name
    found = header.find([*columns, *keep], origin)[: len(columns)]
    kinds = [header.schema.field(name).type for name in found]
    selection = Selection(
        columns=tuple(columns),
        lengths=tuple(_length(header, *pair) for pair in zip(found, kinds, strict=True)),
        weights=weights,
        keep=pa.schema([_kept(header.schema.field(name)) for name in keep]) if keep else None,
        dtype=feature_dtype(kinds),
        origin=origin,
        seen=None if seen is None else frozenset(map(_fold, seen)),
        exclude=tuple(reading.exclude or ()),
    )
    used = set(found)
    unused = tuple(name for name in names if name not in used)
    if header.named:
        others = None if seen is None else tuple(sorted(set(unused) & set(seen)))
        features = Schema(
            width=selection.width, names=selection.names(), layout=Table(other_columns=others)
        )
    else:
        features = Schema(width=len(names), layout=Table()).take(
            np.array(list(map(names.index, found)))
        )
    note = f"{header.name}: using {selection.width:,} feature{'s' * (selection.width > 1)}"
    note += f" ({listed(columns)})"
    if shown := [name or "an unnamed column" for name in unused if name != weights]:
        note += f"; not using {listed(shown, 20)}"
    return selection, features, note + ("." if header.named else ". It has no header row.")


def _choose(header: Header, reading: ReadOptions, taken: set[str | None]) -> list[str]:
    left_out = {*taken, *header.pick(reading.exclude, reading.given("exclude"))}
    if reading.columns is None:
        columns = header.default_features()
        _refuse_stray_words(header, [n for n in header.schema.names if n not in left_out])
    else:  # a glob may sweep up text, but a name or a position means it
        meant = header.pick([s for s in reading.columns if not re.search(r"[*?]", str(s))])
        usable = {*meant, *(f.name for f in header.schema if is_numeric(f.type))}
        columns = [name for name in header.pick(reading.columns) if name in usable]
    if not (columns := [name for name in columns if name not in left_out]):
        raise InputError(
            f"{header.name}: has no numeric column to use among {listed(header.schema.names, 20)}. "
            "Name the features with columns (--columns)."
        )
    return columns


def _kept(column: Any) -> Any:
    """Each batch has a dictionary of its own, and few functions take string views."""
    kind = column.type.value_type if types.is_dictionary(column.type) else column.type
    return pa.field(column.name, pa.large_string() if types.is_string_view(kind) else kind)


def _fold(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _length(header: Header, name: str, kind: Any) -> int | None:
    if not is_list(kind):
        return None
    if types.is_fixed_size_list(kind):
        return int(kind.list_size)
    for rows in (64, _PEEK_ROWS) if header.peek else ():
        lengths = pc.list_value_length(header.peek([name], rows)[name]).drop_null()  # type: ignore[misc]
        if len(lengths) and (usual := pc.mode(lengths)[0]["mode"].as_py()):
            return int(usual)
    raise InputError(
        f'{header.name}: the list column "{name}" has no values in its first rows, so its length '
        "is not known. Leave it out with exclude (--exclude)."
    )


def _refuse_stray_words(header: Header, names: Sequence[str]) -> None:
    """One word makes a program store a whole column of numbers as text."""
    usable = {f.name for f in header.schema if is_text(f.type)} - set(header.labels)
    texts = [name for name in names if name in usable and not _INTEGER_LABEL.fullmatch(name)]
    if not (header.peek and header.scan and texts) or len(set(texts)) < len(texts):
        return
    first = header.peek(texts, 64)
    for name in texts:
        cells = [c.strip() for c in first[name].to_pylist() if c and not is_missing(c.strip())]
        if sum(map(is_number, cells)) > max(0.9 * len(cells) - 1, len(cells) / 2):
            start = 0
            for batch in header.scan([name]):
                Notation().parse(batch[name], name, row_place(header.name, start))
                start += len(batch)
