"""Several variables as one input: which `key` names, and joining them side by side."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from streampca.data.derived.concatenate import concatenate
from streampca.data.derived.side_by_side import side_by_side
from streampca.data.options import ReadOptions
from streampca.data.schema import Schema, Variables
from streampca.data.source import Source
from streampca.errors import InputError, listed
from streampca.formats.arrays.axes import note_on_rows

# Opens the variable of a name, given the features that it is expected to have.
OpenVariable = Callable[[str, Schema | None], Source]


def names_in(key: str | None, exists: Callable[[str], bool]) -> list[str]:
    """Split `key` at its commas, except at those within a name that exists."""
    pieces, names = (key or "").split(","), []
    while pieces:
        counts = range(len(pieces), 1, -1)
        count = next((count for count in counts if exists(",".join(pieces[:count]).strip())), 1)
        names.append(",".join(pieces[:count]).strip())
        pieces = pieces[count:]
    if len(set(names)) < len(names) or (len(names) > 1 and "" in names):
        raise InputError(f'key (--key) is "{key}". Name each variable once, such as sst,slp.')
    return names


def open_several(
    names: Sequence[str], open_variable: OpenVariable, expected: Schema | None, subject: str
) -> Source:
    """Open each of the variables, and join them."""
    fitted = (expected.stored.variables if expected else None) or {}
    return _joined({name: open_variable(name, fitted.get(name)) for name in names}, subject)


def with_every_variable(sources: Sequence[Source], reading: ReadOptions) -> Sequence[Source]:
    """Return sources that each hold all the variables of `key`, given those of some files.

    Where each file holds only some, the files of each variable are joined by rows first.
    """
    if not any(source.schema.variables for source in sources):
        return sources
    holding: dict[tuple[str, ...], list[Source]] = {}
    for source in sources:
        holding.setdefault(tuple(source.schema.variables or ()), []).append(source)
    found = [name for names in holding for name in names]
    wanted = names_in(reading.key, found.__contains__)
    for names, (first, *_) in holding.items():
        # A variable that is nowhere, or that is alone in some files and with others in the rest.
        lacking = [name for name in wanted if name not in names]
        if lacking and (set(wanted) - set(found) or len(set(found)) < len(found)):
            raise InputError(
                f'{first.name}: has no array "{lacking[0]}" (key, --key). Each variable must be '
                "in every file, or in files of its own. For update, each partition needs them all."
            )
    if len(holding) == 1:
        return sources
    groups = sorted(holding.items(), key=lambda group: wanted.index(group[0][0]))
    by_name = {", ".join(names): concatenate(files) for names, files in groups}
    return [_joined(by_name, f"{sources[0].name} and {len(sources) - 1:,} more")]


def _joined(sources: dict[str, Source], subject: str) -> Source:
    """Return variables, or groups of them, as one source. Refuse those on different rows."""
    (first_name, first), *others = sources.items()
    labels: Any = first.labels  # RowCoordinates if it has dimensions, which needs xarray
    members: dict[str, Schema] = {}
    for name, source in sources.items():
        if source.density is not None:
            raise InputError(f'{subject}: "{name}" is sparse, and cannot be joined to others.')
        members.update(source.schema.variables or {name: source.schema})
    for name, source in others:
        difference = _difference_in_rows(first, source)
        if difference:
            raise InputError(
                f'{subject}: "{first_name}" and "{name}" are not on the same rows: {difference}. '
                "Choose the rows with sample_dims (--sample-dims), or align the variables first."
            )
        labels = labels.beside(source.labels) if labels.dims else labels
    width = sum(member.width for member in members.values())
    are_columns = not any(member.grid.dims if member.grid else True for member in members.values())
    names = tuple(members) if are_columns else None
    schema = Schema(width=width, names=names, layout=Variables(members))
    source = side_by_side(list(sources.values()), schema, subject) if others else first
    notes = (note_on_rows(labels.dims, "are the variables' cells"),) if labels.dims else ()
    return replace(source, name=subject, schema=schema, labels=labels, notes=notes)


def _difference_in_rows(first: Source, second: Source) -> str | None:
    """Say how the rows of two variables differ, if they do."""
    dims = [listed(each.schema.row_dims) or "no named dimension" for each in (first, second)]
    if dims[0] != dims[1]:
        return f"those of one are along {dims[0]}, and those of the other along {dims[1]}"
    if first.rows != second.rows:
        return f"one has {first.rows:,}, and the other {second.rows:,}"
    if not first.schema.row_dims:
        return None
    if not (first.labels.dims and second.labels.dims):
        return "the coordinates of their files do not fit together, and so cannot be compared"
    return first.labels.difference_from(second.labels)  # type: ignore[attr-defined, no-any-return]
