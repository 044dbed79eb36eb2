"""Keys that differ only in case or spaces from line to line, and so may name one column."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from itertools import groupby

from streampca.formats.tables.header import folded
from streampca.formats.tables.json_lines.objects import Objects

# The spelling in which each key is read, by its folded form.
Spellings = Mapping[str, str]


def changed_spellings(objects: Objects, named: Collection[str]) -> dict[str, str]:
    """Return the keys whose spelling changes for good within some lines, each with its column.

    Spellings that share a line or take turns are columns of their own, and so are those that are
    both `named`. A column is spelt as it is named, or else as it is at first.
    """
    turns: dict[str, list[str]] = {}
    for keys, _ in groupby(map(tuple, objects)):
        for key in keys:
            spelt = turns.setdefault(folded(key), [key])
            if spelt[-1] != key:
                spelt.append(key)
    apart = _doubled([named, *objects])
    spellings = {
        form: next((key for key in spelt if key in named), spelt[0])
        for form, spelt in turns.items()
        if form not in apart and len(set(spelt)) == len(spelt)
    }
    return respellings(_keys_of(objects), spellings)


def spellings_to_read(read: Collection[str], others: Collection[str]) -> Spellings:
    """Return the keys that are read, less those that have a twin among them or the others."""
    apart = _doubled([[*read, *others]])
    return {folded(key): key for key in read if folded(key) not in apart}


def respellings(keys: Iterable[str], spellings: Spellings) -> dict[str, str]:
    """Return those of some keys that are read in another spelling, each with that."""
    found = {key: spellings.get(folded(key), key) for key in keys}
    return {key: spelling for key, spelling in found.items() if key != spelling}


def respelt(objects: Objects, spellings: Spellings) -> Objects:
    """Return the objects with their keys in these spellings, unless a line has a key in two."""
    changes = respellings(_keys_of(objects), spellings)
    apart = _doubled(objects) if changes else ()
    return renamed(objects, {key: to for key, to in changes.items() if folded(key) not in apart})


def renamed(objects: Objects, changes: Mapping[str, str]) -> Objects:
    """Return the objects with some of their keys changed."""
    if not changes:
        return objects
    return [{changes.get(key, key): value for key, value in each.items()} for each in objects]


def _keys_of(objects: Objects) -> list[str]:
    return list(dict.fromkeys(key for each in objects for key in each))


def _doubled(lines: Iterable[Collection[str]]) -> set[str]:
    """Return the folded form of each key that some line has in two spellings."""
    counts = (Counter(map(folded, keys)) for keys in set(map(frozenset, lines)))
    return {form for each in counts for form, count in each.items() if count > 1}
