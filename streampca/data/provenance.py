"""What a source's values depend on.

One answer serves four questions: may an output be written here, has the input changed during a
pass or since a lazy result was made, does a checkpoint still hold, and must `update` read again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from streampca.core.tiles import Array
from streampca.fs.digests import digest
from streampca.fs.failures import changed_while_read
from streampca.fs.locations import Location
from streampca.fs.stamps import Dependency, first_changed


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """The files and the memory behind a source."""

    # Whether the values depend on nothing but `files` and `contents`. Those of a Dask graph or of
    # an iterator can depend on anything.
    complete: bool
    files: Sequence[Dependency] = ()
    # Each digests some values in memory. That reads them all, so it is done for checkpoints only.
    contents: Sequence[Callable[[], str]] = ()
    # Files that must not be written over, but whose changes are no error: a producer of batches
    # may reuse a file, and the owner of a memory map may write to it. Where a whole store is among
    # the `files`, the arrays that are read from it are all listed here.
    unwatched: Sequence[Location] = ()
    # Those arrays of a store that were read whole on opening, such as coordinates.
    labels: Sequence[Location] = ()
    # Matrices in a Dask graph. Dask copies a memory map unasked, and forgets which file it was.
    copies: Sequence[Array] = ()

    @classmethod
    def of_files(cls, files: Iterable[Dependency]) -> Provenance:
        """Describe values that are fully determined by these files or folders."""
        return cls(complete=True, files=tuple(files))

    @classmethod
    def of_memory(cls, content: Callable[[], str]) -> Provenance:
        """Describe values in memory, given a function that digests them."""
        return cls(complete=True, contents=(content,))

    @classmethod
    def unknown(cls, files: Iterable[Dependency] = ()) -> Provenance:
        """Describe values that may depend on more than the files that are known."""
        return cls(complete=False, files=tuple(files))

    @classmethod
    def joined(cls, several: Sequence[Provenance]) -> Provenance:
        """Describe values that depend on all of these. A file keeps its earliest stamp."""
        files: dict[tuple[object, str], Dependency] = {}
        for provenance in several:
            for file in provenance.files:
                files.setdefault((file.location.fs.protocol, file.location.path), file)
        return cls(
            complete=all(provenance.complete for provenance in several),
            files=tuple(files.values()),
            contents=tuple(content for each in several for content in each.contents),
            unwatched=tuple(location for each in several for location in each.unwatched),
            labels=tuple(location for each in several for location in each.labels),
            copies=tuple(copy for each in several for copy in each.copies),
        )

    @property
    def locations(self) -> list[Location]:
        """Every file and folder that an output must keep clear of."""
        folders = {
            file.listed_under.path: file.listed_under for file in self.files if file.listed_under
        }
        return [*folders.values(), *(file.location for file in self.files), *self.unwatched]

    @property
    def remote(self) -> bool:
        """Whether the values come over a network, judged by the first file."""
        return any(not file.location.local for file in self.files[:1])

    @property
    def is_verifiable(self) -> bool:
        """Whether any change in the values would show in the stamp."""
        return self.complete and all(file.is_verifiable for file in self.files)

    def stamp(self) -> str | None:
        """Return a digest that differs when the values may, or None if that cannot be told."""
        if not self.is_verifiable:
            return None
        files = [(file.location.path, file.stamp) for file in self.files]
        return digest(files, [content() for content in self.contents])

    def of_arrays_alone(self) -> Provenance:
        """Return the watched files, with each store replaced by the arrays that are read from it.

        Lazy scores are often written into the store that they come from, as another array.
        xarray then writes the labels again, which have been read by that time.
        """
        arrays_in: dict[str, list[Location]] = {file.location.path: [] for file in self.files}
        for array in self.unwatched:
            for folder in map(str, PurePosixPath(array.path).parents):
                arrays_in.get(folder, []).append(array)
        files: list[Dependency] = []
        for file in self.files:
            arrays = arrays_in[file.location.path]
            files += map(Dependency.on, arrays) if arrays else [file]
        labels = {location.path for location in self.labels}
        return Provenance.of_files(file for file in files if file.location.path not in labels)

    def check_unchanged(self) -> None:
        """Refuse to go on if a file is no longer as it was when the source was opened."""
        if changed := first_changed(self.files):
            raise changed_while_read(changed)
