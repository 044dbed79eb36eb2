"""Keys that differ only in case or spaces from line to line, and so name one column."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from streampca.data.source import Place
from streampca.errors import InputError
from streampca.formats.tables.header import folded
from streampca.formats.tables.json_lines.objects import Objects

# The spelling in which each key is read, by its folded form.
Spellings = Mapping[str, str]


def first_spellings(lines: Iterable[Collection[str]]) -> Spellings:
    """Return how each key is first spelt. Those that share a line are columns of their own."""
    first: dict[str, str] = {}
    told_apart: set[str] = set()
    for keys in dict.fromkeys(map(tuple, lines)):
        for key in keys:
            first.setdefault(folded(key), key)
        forms = Counter(map(folded, set(keys)))
        told_apart.update(form for form, count in forms.items() if count > 1)
    return {form: key for form, key in first.items() if form not in told_apart}


def respellings(keys: Iterable[str], spellings: Spellings) -> dict[str, str]:
    """Return those of some keys that are read in another spelling, each with that."""
    found = {key: spellings.get(folded(key), key) for key in keys}
    return {key: spelling for key, spelling in found.items() if key != spelling}


def respelt(objects: Objects, spellings: Spellings, place: Place) -> Objects:
    """Return the objects with their keys in these spellings. Refuse one that has a key in two."""
    changes = respellings(set().union(*objects), spellings)
    if not changes:
        return objects
    renamed = [{changes.get(key, key): value for key, value in each.items()} for each in objects]
    for row, (before, after) in enumerate(zip(objects, renamed, strict=True)):
        if len(after) < len(before):
            ((name, _),) = Counter(changes.get(key, key) for key in before).most_common(1)
            raise InputError(
                f'{place(row)}: has the key "{name}" in two spellings, which differ only in case '
                "or spaces, and the first lines have one. Rename the new one, or leave it out "
                "with exclude (--exclude)."
            )
    return renamed
