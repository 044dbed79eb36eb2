"""How far each pass of an interrupted run got, kept in a folder that may hold other things too.

A checkpoint is scratch for one release, so its summaries are stored by their own field names.
"""

import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Generic, get_type_hints

from streampca.core.stats.tree import Summary, Tree
from streampca.errors import InputError, PathError
from streampca.fs.failures import explain_write_errors
from streampca.fs.locations import Location
from streampca.fs.outputs.ownership import remove_files
from streampca.store import archive

log = logging.getLogger("streampca")
_KIND = "checkpoint"


@dataclass(frozen=True, kw_only=True)
class Reached(Generic[Summary]):
    """How far a pass has got, and the summaries of all that lies before that point."""

    boundary: int = 0  # the sum of the finished parts' extents, which any cut can go on from
    parts: int = 0  # how many parts are finished
    tree: Tree[Summary] = field(default_factory=Tree)


class Checkpoint:
    """One file for each pass. They are named after the job, so that stale ones are overwritten."""

    def __init__(self, folder: Location, *, job: str, run_key: str) -> None:
        """`run_key` stands for the input's stamp and for the options."""
        self._folder = folder
        self._prefix = f"streampca-{job[:16]}-"
        self._run_key = run_key
        self._decisions: dict[str, Any] = {}
        with suppress(InputError), archive.opened(self._file(1), _KIND) as file:
            if _is_of_this_release(file) and file.header["run"] == run_key:
                self._decisions = dict(file.header["decisions"])

    def decided(self, name: str, value: Any) -> Any:
        """Return what the interrupted run decided under this name, else record `value`."""
        return self._decisions.setdefault(name, value)

    def holds(self, number: int, step_key: str) -> bool:
        """Tell whether some of this step is stored as the pass of this number."""
        with suppress(InputError), archive.opened(self._file(number), _KIND) as file:
            return _is_of_this_release(file) and self._matches(file, step_key)
        return False

    def load(self, number: int, step_key: str, summary: type[Summary]) -> Reached[Summary]:
        """Return the start of the pass, unless its file is whole and of this very step."""
        location = self._file(number)
        try:
            with archive.opened(location, _KIND) as file:
                if not _is_of_this_release(file):
                    problem = "is from another release of streampca"
                elif not self._matches(file, step_key):
                    problem = "is of other data or options"
                else:
                    return _decode(file, summary)
        except PathError:
            return Reached()
        except InputError:
            # A format version that is too new is refused before the header is read.
            problem = "cannot be read by this release of streampca"
        log.warning("%s %s, so the pass starts afresh.", location, problem)
        return Reached()

    def save(self, number: int, step_key: str, reached: Reached[Summary]) -> None:
        """Replace the file of a pass, all or nothing."""
        header = {
            "release": _release(),
            "run": self._run_key,
            "step": step_key,
            "decisions": self._decisions,
            "boundary": int(reached.boundary),
            "parts": reached.parts,
            "leaves": reached.tree.leaves,
        }
        arrays: dict[str, Any] = {}
        for index, root in enumerate(reached.tree.roots):
            arrays |= _flatten(root, f"{index}/")
        archive.save(self._file(number), _KIND, header, arrays)

    def clear(self) -> None:
        """Remove this job's files and their drafts, and nothing that only looks like them."""
        name = rf"{self._prefix}\d+\.npz"
        ours = re.compile(rf"{name}|\.{name}\.[0-9a-f]+\.tmp")
        with explain_write_errors(self._folder), suppress(NotADirectoryError):
            names = filter(ours.fullmatch, self._folder.names())
            if self._folder.local:  # in a store, no folder can be removed by mistake
                names = filter(lambda name: not (self._folder / name).is_folder(), names)
            remove_files(self._folder, list(names))

    def _file(self, number: int) -> Location:
        return self._folder / f"{self._prefix}{number}.npz"

    def _matches(self, file: archive.Archive, step_key: str) -> bool:
        return (file.header["run"], file.header["step"]) == (self._run_key, step_key)


def _release() -> str:
    from streampca import __version__

    return __version__


def _is_of_this_release(file: archive.Archive) -> bool:
    return file.version == archive.FORMAT_VERSION and file.header["release"] == _release()


def _decode(file: archive.Archive, summary: type[Summary]) -> Reached[Summary]:
    leaves = file.header["leaves"]
    roots = [_restore(summary, file.arrays, f"{index}/") for index in range(leaves.bit_count())]
    return Reached(
        boundary=file.header["boundary"],
        parts=file.header["parts"],
        tree=Tree(leaves=leaves, roots=tuple(roots)),
    )


def _flatten(record: Any, prefix: str) -> Mapping[str, Any]:
    """Return the fields of a dataclass of arrays, numbers, strings and other such dataclasses."""
    flat: dict[str, Any] = {}
    for each in fields(record):
        value = getattr(record, each.name)
        if is_dataclass(value):
            flat |= _flatten(value, f"{prefix}{each.name}/")
        elif value is None:
            flat[f"{prefix}{each.name}/none"] = True
        else:
            flat[prefix + each.name] = value
    return flat


def _restore(record_type: Any, arrays: archive.Arrays, prefix: str) -> Any:
    """Undo `_flatten`. A field that the file lacks is an error, never a default."""
    types = get_type_hints(record_type)
    values: dict[str, Any] = {}
    for each in fields(record_type):
        name = prefix + each.name
        if f"{name}/none" in arrays:
            values[each.name] = None
        elif is_dataclass(types[each.name]):
            values[each.name] = _restore(types[each.name], arrays, f"{name}/")
        else:
            value = arrays.read(name)
            values[each.name] = value if value.ndim else value.item()
    return record_type(**values)
