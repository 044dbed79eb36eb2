"""Whether writing to one place would touch any of many others."""

import os
from collections.abc import Hashable, Iterable, Iterator

from streampca.fs.locations import Location


def first_overlap(targets: Iterable[Location], inputs: Iterable[Location]) -> Location | None:
    """Return an input that is one of the targets, lies inside one, or holds one.

    Local files are compared as the system knows them, which sees through links, hard links and
    disks that ignore case. Each local input costs one `stat`, and no other costs a request.
    """
    targets = list(targets)
    spellings = [_as_folder(place) for target in targets for place in (target, target.real)]
    touched = {
        _file_id(path) for target in targets if target.local for path in _around(target.real)
    }
    touched.discard(None)
    for place in inputs:
        # By name too, since an input may be a file that must stay absent.
        spelling = _as_folder(place)
        if any(spelling.startswith(other) or other.startswith(spelling) for other in spellings):
            return place
        if touched and place.local and _file_id(place.path) in touched:
            return place
    return None


def _as_folder(place: Location) -> str:
    spelling = f"{place.protocol}://{place.path.rstrip('/')}/"
    return os.path.normcase(spelling) if place.local else spelling


def _around(target: Location) -> Iterator[str]:
    """Yield the paths of a local target, of all that it holds and of the folders above it."""
    for folder, folders, files in os.walk(target.path):
        paths = (os.path.join(folder, name) for name in folders + files)
        yield from (path for path in paths if not os.path.islink(path))
    yield target.path
    while target.parent.path != target.path:
        target = target.parent
        yield target.path


def _file_id(path: str) -> Hashable:
    """Return what is the same for all names of one file, or None if there is no such file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    if not status.st_ino:  # some network disks do not number their files
        return os.path.normcase(os.path.realpath(path))
    return status.st_dev, status.st_ino
