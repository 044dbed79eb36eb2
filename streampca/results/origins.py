"""What moments record of the files that they were made from, so that no row counts twice.

DIGEST                      of some content, or of one version of a file with its filter
path DIGEST [where:ID]      a file, however often it is rewritten, and its filter
where:ID JSON               the conditions of that filter
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from streampca.data.options import ReadOptions
from streampca.data.where import Condition
from streampca.errors import InputError
from streampca.fs.digests import content_digest, digest
from streampca.fs.locations import Location
from streampca.results.filters import Filter, are_disjoint, decode_filter, encode_filter

_PATH, _WHERE = "path ", "where:"
_IN_PYTHON = "add the two in Python: Moments.load(first) + Moments.load(second)"


def origins_of_files(
    stamps: Mapping[str, str], reading: ReadOptions, conditions: Sequence[Condition]
) -> set[str]:
    """Return the origins of some files, given their stamps and the conditions on their rows."""
    origins, words = set(), []
    if conditions or reading.mask:
        text = encode_filter(conditions)
        mask = content_digest(reading.mask.bits) if reading.mask else None
        words = [_WHERE + digest(text, mask, sorted(stamps), reading.key)]
        origins.add(f"{words[0]} {text}")
    for place, stamp in stamps.items():
        origins.add(digest(place, stamp, reading.key, *words))
        origins.add(" ".join([_PATH + digest(place, reading.key), *words]))
    return origins


class SeenOrigins:
    """The origins of the moments files that have been merged so far."""

    def __init__(self) -> None:
        self.holders: dict[str, Location] = {}
        self._filters: dict[str, Filter] = {}  # by their words
        self._uses: dict[str, list[tuple[set[str], Location]]] = defaultdict(list)  # by input file

    def add(self, origins: Collection[str], file: Location) -> None:
        """Take those of one more file, or refuse it if it may share rows with an earlier one."""
        self._refuse_shared([origin for origin in origins if origin in self.holders], file)
        self.holders.update(dict.fromkeys(origins, file))
        for origin in origins:
            if origin.startswith(_WHERE):
                word, _, text = origin.partition(" ")
                self._filters[word] = decode_filter(text)
        for origin in origins:
            if origin.startswith(_PATH):
                place, *words = origin.removeprefix(_PATH).split()
                self._refuse_overlap(self._uses[place], set(words), file)
                self._uses[place].append((set(words), file))

    def _refuse_shared(self, shared: Sequence[str], file: Location) -> None:
        """Refuse a file for the origins that earlier ones have too."""
        for origin in shared:
            if not origin.startswith((_PATH, _WHERE)):
                raise InputError(
                    f"{self.holders[origin]} and {file} hold the same data, which would be counted "
                    "twice. Leave one of them out."
                )
        if shared:
            raise InputError(
                f"{self.holders[shared[0]]} and {file} were accumulated from one input file, "
                "before and after it was rewritten, so its rows may be counted twice. Leave the "
                f"older one out. If the name was used again for other rows, {_IN_PYTHON}."
            )

    def _refuse_overlap(
        self, uses: Sequence[tuple[set[str], Location]], words: set[str], file: Location
    ) -> None:
        """Refuse a filter on an input file unless it keeps clear of the earlier ones."""
        for earlier, holder in uses:
            if holder is not file and not self._keep_apart(earlier, words):
                raise InputError(
                    f"{holder} and {file} were accumulated from one input file, and nothing in "
                    "where (--where) keeps their rows apart, so some may be counted twice. Split "
                    f"the rows by one name, as in x<10 and x>=10. If none is in both, {_IN_PYTHON}."
                )

    def _keep_apart(self, first: set[str], second: set[str]) -> bool:
        """Tell whether the filters with these words share no row."""
        known = [self._filters[word] for word in (*first, *second) if word in self._filters]
        if known:
            return len(known) == 2 and are_disjoint(*known)
        # streampca 0.3.0 kept a digest of each condition, and for a bound one of its name and
        # side before that. They show only whether one filter lies within the other.
        differing = first ^ second
        sides = {word.rpartition(":")[0] for word in differing}
        moves_a_bound = len(differing) == 2 and len(sides) == 1 and sides != {""}
        return not (first <= second or second <= first or moves_a_bound)
