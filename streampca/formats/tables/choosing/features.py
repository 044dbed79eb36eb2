"""Which columns of a table are features: those that are expected, or those that are chosen."""

import re
from dataclasses import replace

from streampca.data.schema import Schema, Table
from streampca.data.selectors import Mask
from streampca.errors import InputError, listed
from streampca.formats.format import Request
from streampca.formats.tables.choosing.unused import (
    refuse_printed_vectors,
    refuse_stray_words,
    refuse_unused_numbers,
)
from streampca.formats.tables.columns import (
    is_text,
    is_untyped,
    plain_kind,
)
from streampca.formats.tables.header import Header, folded

# The end of the name of a feature that is an element of a vector.
ELEMENT = re.compile(r"\[\d+\]$")


def feature_columns(
    header: Header, request: Request, aside: set[str]
) -> tuple[list[str], list[str] | None, str]:
    """Return the feature columns, the columns that are settled, and what they were chosen from.

    A settled column needs no decision in a later file. `aside` are the weights and kept columns.
    """
    reading, expected = request.reading, request.expected
    asked = reading.given("columns") or reading.given("exclude")
    if expected is None or not (expected.names and header.named):
        if not asked and expected is not None and not _same_positions(header, expected):
            request = replace(request, reading=replace(reading, columns=None, exclude=None))
        return *_choose(header, request, aside), header.name
    columns, others = _expected_columns(header, expected), _other_columns(expected)
    if asked:
        chosen, settled = _choose(header, request, aside)
        if not (request.lacking_are_gaps or request.passes_over_new_columns):
            return chosen, settled, header.name
        return *_reconciled(
            header, request, expected=columns, chosen=chosen, settled=settled
        ), "the model"
    if others is None:
        return columns, None, "the model"
    if not request.passes_over_new_columns:
        excluded = header.pick(reading.exclude, required=False)
        refuse_stray_words(header, {*columns, *others, *aside, *excluded})
    return columns, [*columns, *others], "the model"


def known_as_no_features(request: Request) -> set[str]:
    """Return the names that `exclude` or an earlier fit has left out."""
    excluded = (name for name in request.reading.exclude or () if isinstance(name, str))
    return {*excluded, *(_other_columns(request.expected) or ())}


def _same_positions(header: Header, expected: Schema) -> bool:
    """Tell whether remembered positions mean here what they meant in the first table."""
    as_wide = expected.stored.width == len(header.names)
    return expected.is_table and expected.subset is not None and as_wide


def _other_columns(expected: Schema | None) -> tuple[str, ...] | None:
    if expected is not None and isinstance(expected.layout, Table):
        return expected.layout.other_columns
    return None


def _expected_columns(header: Header, expected: Schema) -> list[str]:
    """Return the columns that hold the expected features: a vector, or each of its elements."""
    names = expected.names or ()
    stored_apart = {ELEMENT.sub("", name) for name in names if name in header.kind_of}
    vectors = (ELEMENT.sub("", name) for name in names)
    pairs = zip(names, vectors, strict=True)
    return list(dict.fromkeys(name if vector in stored_apart else vector for name, vector in pairs))


def _reconciled(
    header: Header,
    request: Request,
    *,
    expected: list[str],
    chosen: list[str],
    settled: list[str] | None,
) -> tuple[list[str], list[str] | None]:
    """Add the expected columns that may be gaps to the chosen ones, and take out the new ones."""
    lacking = {*header.lacks(expected, known_as_no_features(request)), *header.having(is_untyped)}
    is_chosen, is_expected = set(map(folded, chosen)), set(map(folded, expected))
    columns = [name for name in expected if name in lacking or folded(name) in is_chosen]
    new = [name for name in chosen if folded(name) not in is_expected]
    if not request.passes_over_new_columns or not columns:
        columns, new = columns + new, []
    if settled is None:
        return columns, None
    return columns, [*columns, *set(settled).difference(new)]


def _excluded(header: Header, request: Request) -> list[str]:
    """Return the columns that `exclude` names. It may name one that only other files have."""
    reading = request.reading
    # Where features are expected, a mistyped name cannot add one unseen.
    has_names = request.expected is not None and request.expected.names and header.named
    if isinstance(reading.exclude, Mask):
        return header.pick(reading.exclude, required=reading.given("exclude"))
    if reading.given("exclude") and not has_names:
        for selector in (each for each in reading.exclude or () if each not in header.kind_of):
            if header.pick([selector], required=False):
                continue
            others = header.other_files() if isinstance(selector, str) else ()
            if not any(other.pick([selector], required=False) for other in others):
                header.pick([selector])  # which refuses it
    return header.pick(reading.exclude, required=False)


def _choose(
    header: Header, request: Request, aside: set[str]
) -> tuple[list[str], list[str] | None]:
    """Return the columns that the options make features, and those that are settled."""
    reading, expected = request.reading, request.expected
    left_out = {*aside, *_excluded(header, request)}
    settled = None
    if reading.columns is None:
        columns = header.default_features()
        if expected is not None and expected.names and header.named:
            left_out |= _unknown_to_model(header, expected)
            if not request.passes_over_new_columns:
                refuse_stray_words(header, left_out)
        else:
            refuse_unused_numbers(header, left_out)
        # Text or nulls here may be numbers in the next file: one stray word is all it takes.
        undecided = set(header.having(lambda kind: is_text(plain_kind(kind)) or is_untyped(kind)))
        undecided -= {*aside, *header.labels}
        settled = [name for name in header.names if name not in undecided]
        settled += [name for name in columns if name in undecided]
    else:  # a glob may sweep up text, but a name or a position means it
        exact = [selector for selector in reading.columns if not re.search(r"[*?]", str(selector))]
        required = not request.lacking_are_gaps
        usable = {*header.pick(exact, required=required), *header.having(header.could_be_numeric)}
        picked = header.pick(reading.columns, required=required)
        columns = [name for name in picked if name in usable]
        refuse_printed_vectors(header, set(header.names).difference(columns))
    columns = [name for name in columns if name not in left_out]
    if not columns:
        raise InputError(
            f"{header.name}: has no numeric column to use among {listed(header.names, 20)}. "
            "Name the features with columns (--columns)."
        )
    return columns, settled


def _unknown_to_model(header: Header, expected: Schema) -> set[str]:
    """Return the columns that an earlier fit saw and did not use, or has no use for."""
    used = {folded(ELEMENT.sub("", name)) for name in expected.names or ()}
    untyped = [name for name in header.having(is_untyped) if folded(name) not in used]
    return {*(_other_columns(expected) or ()), *untyped}
