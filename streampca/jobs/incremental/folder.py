"""Where the results of each partition lie in a folder, and what they were made from."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import quote, unquote

from streampca.formats.listing import Listing
from streampca.fs import hive
from streampca.fs.digests import digest
from streampca.fs.outputs.ownership import MARKERS, Sizes
from streampca.fs.outputs.sealed import SealedName
from streampca.jobs.update.partitions import Partition
from streampca.sinks.pieces import Piece

# The hexadecimal digits that a file's name has of each digest. Only the key must be unique among
# partitions. The others are compared with one value.
KEY_DIGITS, KIND_DIGITS, _CUT_DIGITS = 16, 8, 6
# File names may have 255 bytes, and the rest of a sealed name takes about 80.
_MOST_STEM_BYTES = 160


@dataclass(frozen=True, order=True)
class Place:
    """Where a partition's results go: a folder of their own, or files that are named after it."""

    folder: str
    stem: str = ""

    @classmethod
    def of(cls, partition: Partition, listing: Listing) -> "Place":
        """Return the place that mirrors the partition's own below the input."""
        folder, file = posixpath.split(partition.name)
        if partition.is_folder:
            folder, file = partition.name, ""
        if not listing.base:  # several inputs, whose partitions are named by their whole paths
            folder = "/".join(filter(hive.split_key, folder.split("/")))
        return cls(folder, quote(file, safe="")[:_MOST_STEM_BYTES])

    def __str__(self) -> str:
        return "/".join(filter(None, (self.folder, unquote(self.stem))))


@dataclass(frozen=True, kw_only=True)
class Version:
    """What the results of one partition are made from."""

    place: Place
    model: str
    key: str  # a digest of the partition's files, the model and the options
    kind: str  # a digest of the model, the options and the types of the columns

    def named(self, pieces: Sequence[Piece], suffix: str) -> Iterator[tuple[str, Piece]]:
        """Yield each of the partition's pieces with the path that it gets in the folder."""
        # Runs with other memory limits cut the rows otherwise, and their files must not combine.
        cut = digest([piece.rows for piece in pieces])[:_CUT_DIGITS]
        for number, piece in enumerate(pieces):
            name = SealedName(
                folder=self.place.folder,
                stem=self.place.stem,
                number=number,
                count=len(pieces),
                model=self.model,
                tag=self.key + self.kind + cut,
                suffix=suffix,
            )
            yield name.path(piece.size), piece


@dataclass(frozen=True, kw_only=True)
class Contents:
    """What a folder of streampca's holds."""

    whole: dict[Version, Sizes]  # the versions of which every file is there
    places: set[Place]  # of all its files

    @classmethod
    def of(cls, files: Sizes) -> "Contents":
        """Sort its files. Those that were not written incrementally are of no current version."""
        sets: dict[tuple[Version, str, int], dict[str, int]] = defaultdict(dict)
        places = set()
        for path, size in files.items():
            if name := SealedName.of(path, size):
                key, rest = name.tag[:KEY_DIGITS], name.tag[KEY_DIGITS:]
                place = Place(name.folder, name.stem)
                version = Version(place=place, model=name.model, key=key, kind=rest[:KIND_DIGITS])
                sets[version, rest, name.count][path] = size
                places.add(place)
            elif path not in MARKERS:
                places.add(Place(posixpath.dirname(path)))
        whole: dict[Version, Sizes] = {
            version: found for (version, _, count), found in sets.items() if len(found) == count
        }
        return cls(whole=whole, places=places)
