"""Stamps of files and folders, by which a change in them is noticed."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from streampca.fs.digests import digest_unordered
from streampca.fs.failures import explain_read_errors
from streampca.fs.locations import REQUESTS_AT_ONCE, Location

# Ends the stamp of a file of which a server tells only the size, and of a folder that holds one.
_SIZE_ONLY = "-"


@dataclass(frozen=True, kw_only=True)
class Dependency:
    """A file or folder that some values depend on, with its stamp when it was first seen."""

    location: Location
    stamp: str
    # The input folder that it was found in. One listing of that stamps all of its files.
    listed_under: Location | None = None

    @classmethod
    def on(cls, location: Location) -> "Dependency":
        """Depend on a file or folder as it is now."""
        return cls(location=location, stamp=stamp_of(location))

    @property
    def is_verifiable(self) -> bool:
        """Whether an equal stamp shows that nothing has changed."""
        if not self.stamp:
            # A web server may serve the files of a folder that it does not list.
            return self.location.protocol != "http"
        return not self.stamp.endswith(_SIZE_ONLY)


def stamp_of(location: Location) -> str:
    """Return a text that changes when the file, or any file in the folder, does.

    It is empty if nothing is there, so that a file that appears later counts as a change.
    """
    with explain_read_errors(location):
        try:
            if location.is_folder():
                return folder_stamp(location.walk())
            return location.stat()[1]
        except FileNotFoundError:
            return ""


def folder_stamp(files: Iterable[tuple[str, int, str]]) -> str:
    """Return the stamp of a folder, given its files as `Location.walk` yields them."""
    ending = ""

    def watched() -> Iterator[tuple[str, int, str]]:
        nonlocal ending
        for name, size, stamp in files:
            if stamp.endswith(_SIZE_ONLY):
                ending = _SIZE_ONLY
            yield name, size, stamp

    return digest_unordered(watched()) + ending


def first_changed(dependencies: Sequence[Dependency]) -> Location | None:
    """Return a file or folder that is no longer as it was, or None if all are."""
    listed = _stamps_from_listings(dependencies)

    def current_stamp(dependency: Dependency) -> str:
        return listed.get(dependency.location.path) or stamp_of(dependency.location)

    if all(dependency.location.local for dependency in dependencies):
        stamps = list(map(current_stamp, dependencies))
    else:
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as requests:
            stamps = list(requests.map(current_stamp, dependencies))
    for dependency, stamp in zip(dependencies, stamps, strict=True):
        if stamp != dependency.stamp:
            return dependency.location
    return None


def _stamps_from_listings(dependencies: Sequence[Dependency]) -> dict[str, str]:
    """Stamp remote files by listing their folders, which takes one request for a thousand."""
    folders = {
        dependency.listed_under.path: dependency.listed_under
        for dependency in dependencies
        if dependency.listed_under and not dependency.listed_under.local
    }
    stamps = {}
    for folder in folders.values():
        with explain_read_errors(folder):
            for name, _, stamp in folder.walk():
                stamps[(folder / name).path] = stamp
    return stamps
