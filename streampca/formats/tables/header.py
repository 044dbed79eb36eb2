"""What is known of a table before it is read: its columns, and ways to look into them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from streampca.data.derived.gaps import AS_STORED
from streampca.data.selectors import Selector, match
from streampca.data.source import Place, row_place
from streampca.data.where import kinds_to_compare
from streampca.errors import InputError, listed
from streampca.formats.tables.cells import as_numbers
from streampca.formats.tables.columns import (
    declared_labels,
    is_numeric,
    is_untyped,
    plain_kind,
    stored_index,
)
from streampca.formats.tables.index import ROW_NAMES, is_unnamed_level, plain_names

# Each stored column takes about a kilobyte of names and types before any value is read.
MOST_COLUMNS = 500_000
# Enough rows to tell ids from measurements, and few enough to cost nothing.
_SAMPLE_ROWS = 1024
_ID_OR_DATE = re.compile(r"index|(.*[_ .])?(id|date)", re.I)

# Is given one batch of a column, and the Place of its rows.
Inspect = Callable[[Any, Place], Any]
# Given a column's name, an Inspect and a batch length, yields the result for each batch in turn.
Scan = Callable[[str, Inspect, int], Iterator[Any]]


@dataclass(frozen=True, kw_only=True)
class Header:
    """A table's columns."""

    name: str
    names: Sequence[str]
    kinds: Sequence[Any]
    folder: object = None  # the input as it was given, if this is one of the files in it
    # Returns the first rows of some columns, for what their kinds do not tell.
    peek: Callable[[list[str], int], Any] | None = None
    scan: Scan | None = None
    labels: Collection[str] = ()  # indices and partition keys
    named: bool = True  # False for text without a header row
    blank: Collection[str] = ()  # of text, the columns with no value in the first rows
    # Whether rows will follow that cannot be looked at, so that a column of nulls may be numbers.
    more_to_come: bool = False
    index: Sequence[str] = ()  # the levels of an index, if the table declares one
    has_default_index: bool = False  # whether that only counts the rows
    # The kinds of what can be read by name, but has no position among the columns.
    unlisted: Mapping[str, Any] = field(default_factory=dict)
    # Describes the other files of the input, if they may have other columns. It may read them.
    other_files: Callable[[], Iterable["Header"]] = tuple

    @classmethod
    def of_arrow(
        cls,
        arrow_schema: Any,
        *,
        labels: Iterable[str] = (),
        index: Sequence[str] = (),
        **rest: Any,
    ) -> "Header":
        """Describe a table that has an Arrow schema. The other arguments are this class's."""
        index = index or stored_index(arrow_schema)
        unlisted = {name: arrow_schema.field(name).type for name in filter(is_unnamed_level, index)}
        for name in unlisted:
            arrow_schema = arrow_schema.remove(arrow_schema.get_field_index(name))
        return cls(
            names=arrow_schema.names,
            kinds=kinds_to_compare(arrow_schema),
            labels={*labels, *index, *declared_labels(arrow_schema)},
            index=index,
            unlisted=unlisted,
            **rest,
        )

    @cached_property
    def kind_of(self) -> dict[str, Any]:
        """The kind of each column, by name."""
        return dict(zip(self.names, self.kinds, strict=True)) | dict(self.unlisted)

    @cached_property
    def levels(self) -> dict[str, str]:
        """The columns that say which row is which, each by its plain name."""
        levels = [name for name in self.index if name in self.kind_of]
        if not levels and self.names:  # row names come first in text, and an index last
            first, last = self.names[0], self.names[-1]
            ends = filter(ROW_NAMES.fullmatch, [first, last] if last.startswith("__") else [first])
            levels = [name for name in ends if self.names.count(name) == 1][:1]
            levels = [name for name in levels if name not in self.blank]
        levels = [name for name in levels if not is_untyped(self.kind_of[name])]
        return plain_names(levels, self.kind_of)

    def with_nulls(self, names: Iterable[str]) -> "Header":
        """Return the header with further columns, which hold nothing."""
        return replace(self, unlisted={**self.unlisted, **dict.fromkeys(names, pa.null())})

    def having(self, test: Callable[[Any], bool]) -> list[str]:
        """Return the columns whose kind passes a test, which is made once for each kind."""
        kinds, spellings = self._spelt_kinds
        passed = {spelling for spelling, kind in kinds.items() if test(kind)}
        pairs = zip(self.names, spellings, strict=True)
        return [name for name, spelling in pairs if spelling in passed]

    @cached_property
    def _spelt_kinds(self) -> tuple[dict[str, Any], list[str]]:
        """The distinct kinds by their spelling, and the spelling for each column."""
        spellings = list(map(str, self.kinds))
        return dict(zip(spellings, self.kinds, strict=True)), spellings

    def could_be_numeric(self, kind: Any) -> bool:
        """Tell whether a column of this kind holds numbers, or may come to."""
        return is_numeric(kind) or (self.more_to_come and is_untyped(kind))

    def default_features(self) -> list[str]:
        """Return the columns that are features unless the user says otherwise."""
        return [name for name in self.having(self.could_be_numeric) if not self.is_label(name)]

    def is_label(self, name: str) -> bool:
        """Tell whether a column identifies rows, and so measures nothing."""
        if name in self.labels or ROW_NAMES.fullmatch(name):
            return True
        if not _ID_OR_DATE.fullmatch(name):
            return False
        kind = plain_kind(self.kind_of[name])
        if types.is_floating(kind) and self.peek and self.scan:
            # pandas turns a column of ids into floats as soon as one is missing.
            first = as_numbers(self.peek([name], _SAMPLE_ROWS)[name], AS_STORED, name)
            return not np.nansum(first % 1)
        return bool(types.is_integer(kind)) or not is_numeric(kind)

    def first_answer(self, name: str, inspect: Inspect, rows: int = _SAMPLE_ROWS) -> Any:
        """Go down a column until `inspect` returns something other than None, and return that."""
        answers = self.scan(name, inspect, rows) if self.scan else ()
        return next((answer for answer in answers if answer is not None), None)

    def pick(self, selectors: Sequence[Selector] | None, *, required: bool = True) -> list[str]:
        """Return the columns that are meant by names, globs or positions."""
        if not selectors:
            return []
        positions = match(selectors, self.names, len(self.names), self.name, required=required)
        return [self.names[position] for position in positions]

    def lacks(self, wanted: Sequence[str], spoken_for: Collection[str] = ()) -> list[str]:
        """Return those of some names that this table does not have in any spelling.

        A name that is wanted itself, or `spoken_for` as another column, is no spelling of one.
        """
        respelt = self._respelt(wanted, spoken_for)
        return [name for name in wanted if name not in self.kind_of and name not in respelt]

    def refusal(self, lacking: Sequence[str], wanted_by: str, remedy: str = "") -> InputError:
        """Return the error for columns that this table lacks."""
        quoted = listed([f'"{name}"' for name in lacking])
        return InputError(
            f"{self.name}: lacks the column {quoted}, which {wanted_by} has. "
            f"Its columns are {listed(self.names, 20)}. {remedy}".rstrip()
        )

    def find(
        self, wanted: Sequence[str], wanted_by: str, spoken_for: Collection[str] = ()
    ) -> list[str]:
        """Return this table's spelling of each name, and refuse one that is absent or repeated."""
        if lacking := self.lacks(wanted, spoken_for):
            raise self.refusal(lacking, wanted_by)
        respelt = self._respelt(wanted, spoken_for)
        found = [respelt.get(name, name) for name in wanted]
        if len(self.kind_of) < len(self.names) + len(self.unlisted):
            counts = Counter(self.names)
            if repeated := [name for name in found if counts[name] > 1]:
                raise InputError(
                    f'{self.name}: has more than one column named "{repeated[0]}". '
                    "Rename one of them."
                )
        return found

    def _respelt(self, wanted: Sequence[str], spoken_for: Collection[str]) -> dict[str, str]:
        """Match names that differ in case or spaces only, where that leaves no doubt."""
        absent = set(wanted) - self.kind_of.keys()
        if not absent:
            return {}
        taken = {*wanted, *spoken_for}
        free = [name for name in self.names if name not in taken]
        stored = {folded(name): name for name in free}
        alike = Counter(map(folded, [*free, *absent]))
        return {
            name: stored[folded(name)]
            for name in absent
            if folded(name) in stored and alike[folded(name)] == 2
        }


def folded(name: str) -> str:
    """Return the form in which names are equal if they differ in case or spaces only."""
    plain = unicodedata.normalize("NFKC", name).strip().casefold()
    return name if plain == name else plain  # a wide table's names are not held twice


def inspect_batches(batches: Iterable[Any], inspect: Inspect, origin: str) -> Iterator[Any]:
    """Yield what `inspect` says of each batch of one column. This is the body of most Scans."""
    start = 0
    for batch in batches:
        if len(batch):
            yield inspect(batch.column(0), row_place(origin, start))
            start += len(batch)


def check_column_count(subject: object, count: int) -> None:
    """Refuse a table with more columns than the limit."""
    if count > MOST_COLUMNS:
        raise InputError(
            f"{subject}: has {count:,} columns, and streampca reads tables of at most "
            f"{MOST_COLUMNS:,}. Store so wide a matrix as Zarr or .npy, or as one list column."
        )
