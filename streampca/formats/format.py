"""What a format is: a way to recognise some files or objects, and to open them as a Source."""

import re
import zipfile
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from streampca.data.options import ReadOptions
from streampca.data.schema import Schema
from streampca.data.source import Source
from streampca.fs.failures import explain_read_errors
from streampca.fs.locations import Location
from streampca.fs.stamps import Dependency
from streampca.fs.stores.store import Stat

# The kind of a file that is listed but cannot be read. It is refused only when it is opened, so
# that a partition that is still being written does not stop an update of the others.
REFUSED = "refused"
# Enough for the signature of an HDF5 file behind a user block of 8 kB.
SAMPLE_BYTES = 8192 + 8
COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".lz4")
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_BYTE_ORDER_MARKS = (b"\xff\xfe", b"\xfe\xff", b"\x00\x00\xfe\xff")


@dataclass(frozen=True, kw_only=True)
class File:
    """One file, or one Zarr store, of an input."""

    location: Location
    kind: str  # the name of its Format, or REFUSED; empty while neither name nor content has told
    size: int
    stamp: str
    folder: str = ""  # relative to the input, with any hive keys
    listed_under: Location | None = None  # the input folder that it was found in
    problem: str = ""  # why it is refused, and what to do about it
    inode: Hashable = None  # the same for every name of one file; None if that cannot be told
    linked: bool = False  # whether a symbolic link below `listed_under` leads to it
    # The files of a Zarr store, as `Dependency.members` has them.
    members: Mapping[str, Stat] | None = field(default=None, compare=False, repr=False)

    @property
    def dependency(self) -> Dependency:
        """The file with the stamp that it had when it was listed."""
        return Dependency(
            location=self.location,
            stamp=self.stamp,
            listed_under=self.listed_under,
            size=self.size or None,  # a store has none
            members=self.members,
        )

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the listing, which no worker needs."""
        return vars(self) | {"members": None}


@dataclass(frozen=True, kw_only=True)
class Sample:
    """The first bytes of a file, by which its format is told."""

    location: Location
    start: bytes

    @classmethod
    def of(cls, location: Location) -> "Sample":
        """Read the start of a file."""
        with explain_read_errors(location), location.open(cache=False) as stream:
            return cls(location=location, start=stream.read(SAMPLE_BYTES))

    @cached_property
    def is_text(self) -> bool:
        """Whether the bytes could be text, in one byte a letter, UTF-8 or UTF-16."""
        start = self.start
        if start.startswith(_BYTE_ORDER_MARKS) or not _CONTROL_BYTE.search(start):
            return True
        # In UTF-16 with no mark, every other byte of digits and separators is zero.
        halves = ((start[0::2], start[1::2]), (start[1::2], start[0::2]))
        return any(
            b"\n" in letters and not zeros.strip(b"\0") and not _CONTROL_BYTE.search(letters)
            for letters, zeros in halves
        )

    def has_signature(self, *signatures: bytes) -> bool:
        """Tell whether a binary file starts so. A CSV file may start with the gene PAR1 or ORC1."""
        return self.start.startswith(signatures) and not self.is_text

    @cached_property
    def members(self) -> Sequence[str]:
        """The names inside a zip file. Empty for any other file, and for a damaged one."""
        if not self.has_signature(b"PK\x03\x04"):
            return ()
        with explain_read_errors(self.location), self.location.open() as stream:
            try:
                return zipfile.ZipFile(stream).namelist()
            except zipfile.BadZipFile:
                return ()


@dataclass(frozen=True, kw_only=True)
class Request:
    """How some data is to be opened."""

    reading: ReadOptions
    expected: Schema | None = None  # the features of a model or of an earlier batch
    name: str = "X"  # what messages call an object
    is_batch: bool = False  # whether more rows follow, which may show more of the columns' types
    is_scored: bool = False  # whether the rows are only scored, and so need no weights
    # What becomes of expected features that are not there, and of numeric columns that are new.
    # By default both are refused.
    lacking_are_gaps: bool = False
    passes_over_new_columns: bool = False
    # Picks a table's features from its Header, where `columns` is not given.
    default_columns: Callable[[Any], Sequence[str] | None] | None = None


@dataclass(frozen=True, kw_only=True)
class Format:
    """A kind of file or of Python object that can be read.

    An opener imports its library when it is called, so that a run pays only for what it meets.
    It applies `na_values` (see `with_gaps`) and refuses the options that mean nothing to it. That
    of an array returns every stored column, and the features are chosen afterwards. That of a
    table chooses them itself, since it need not read the others.
    """

    name: str
    is_table: bool = False

    # A file with one of these suffixes is taken for this format unread, which saves a read of each
    # file in a folder. Its content is looked at if it then fails to open.
    suffixes: tuple[str, ...] = ()
    recognises_file: Callable[[Sample], bool] | None = None
    # Arrays are opened one file at a time. Tables are opened together, to agree on their columns.
    open_file: Callable[[File, Request], Source] | None = None
    open_tables: Callable[[Sequence[File], Request], Source] | None = None

    recognises_object: Callable[[Any], bool] | None = None
    open_object: Callable[[Any, Request], Source] | None = None
