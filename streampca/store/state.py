"""A state folder: files that never change, and one manifest that says which of them count.

Replacing the manifest is the commit. Files carry the number of the commit that they were written
for, so that cleaning up after one commit never touches those of the next. The folder may hold the
user's files too, and only those that are shown to be ours are ever removed.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from itertools import compress

from streampca.data.schema import Schema
from streampca.errors import InputError, OutputError, StreamPCAError
from streampca.fs.failures import explain_read_errors, explain_write_errors
from streampca.fs.locations import Location
from streampca.fs.locks import locked
from streampca.fs.outputs.ownership import remove_files
from streampca.fs.pool import at_once
from streampca.fs.stores.s3 import S3Store
from streampca.results.model import FittedModel
from streampca.results.moments import Accumulated
from streampca.store import archive
from streampca.store.manifest import FILE_NAME, FORMAT, Manifest, decode_manifest, encode_manifest
from streampca.store.model import read_model, write_model
from streampca.store.moments import read_moments, write_moments

_FINISHED = re.compile(FILE_NAME)
_DRAFT = re.compile(rf"\.{FILE_NAME}\.[0-9a-f]{{12}}\.tmp")


class State:
    """A state folder as it was found, and what one update adds to it."""

    def __init__(self, folder: Location) -> None:
        if folder.protocol not in ("file", "s3"):
            raise InputError(f"{folder}: a state folder must be local or on S3.")
        self.folder = folder
        self.manifest = Manifest()
        self._manifest_file = folder / "manifest.json"
        self.generation = 0  # how many commits there have been
        self._tag: str | None = None  # the manifest's ETag, or None if there is no manifest
        self._uncommitted: set[str] = set()  # the files that this update has written
        with explain_read_errors(self._manifest_file):
            # The listing comes second, so that it shows every file that the manifest refers to.
            self._read_manifest()
            self._names = set((folder / "files").names())

    def has(self, name: str) -> bool:
        """Tell whether there is a file of this name."""
        return name in self._names

    def file(self, name: str) -> Location:
        """Return the location of a summary or a model."""
        return self.folder / f"files/{name}"

    def name_for(self, key: str) -> str:
        """Return a new file's name. It is the same on a retry, which so finds a killed run's."""
        return f"{self.generation + 1}-{key}.npz"

    @cached_property
    def last_model(self) -> FittedModel | None:
        """The model that the folder had when it was opened, unless that is lost."""
        name = self.manifest.model
        return read_model(self.file(name)) if self.has(name) else None

    def features(self) -> Schema | None:
        """Return the features of the last model, or if that is lost of a summary that was in it."""
        if self.last_model:
            return self.last_model.schema
        files = filter(self.has, self.manifest.in_model.values())
        return next((self.read_summary(file).schema for file in files), None)

    def read_summary(self, name: str) -> Accumulated:
        """Read the summary of a partition or of a group."""
        try:
            return read_moments(self.file(name))
        except InputError as error:
            raise InputError(
                f"{error} If it is damaged, delete it: the next update reads its partition again, "
                "or with --prune and no --keep-deleted forgets one that has vanished."
            ) from error

    def read_summaries(self, names: Sequence[str]) -> dict[str, Accumulated]:
        """Read summaries side by side, and return them by name."""
        summaries = at_once(self.read_summary, names, remote=not self.folder.local)
        return dict(zip(names, summaries, strict=True))

    def add_summaries(self, summaries: Mapping[str, Accumulated]) -> None:
        """Write summaries by name, side by side. Each counts once a manifest refers to it."""

        def add(name: str) -> None:
            write_moments(summaries[name], self.file(name))
            self._note_written(name)

        at_once(add, summaries, remote=not self.folder.local)

    def add_model(self, name: str, fitted: FittedModel) -> None:
        """Write a model, which counts once a manifest refers to it."""
        write_model(fitted, self.file(name))
        self._note_written(name)

    def commit(self, manifest: Manifest) -> None:
        """Make this the manifest, and remove our files that it does not refer to."""
        known_as_ours = self.manifest.files | self._uncommitted
        if manifest != self.manifest:
            stored = encode_manifest(manifest, self.generation + 1)
            self._replace_manifest(json.dumps(stored, separators=(",", ":")).encode())
            self.manifest = manifest
            self.generation += 1
        self._uncommitted.clear()
        with suppress(Exception):  # the next run tries again
            unused = sorted(self._names - manifest.files)
            ours = at_once(
                lambda name: self._may_remove(name, known_as_ours=name in known_as_ours),
                unused,
                remote=not self.folder.local,
            )
            remove_files(self.folder / "files", list(compress(unused, ours)))

    def discard_uncommitted(self) -> None:
        """Remove what this update wrote. On S3, another that is running may have the same names."""
        if self.folder.local:
            for name in self._uncommitted:
                self.file(name).remove()

    def _note_written(self, name: str) -> None:
        if name not in self._names:
            self._uncommitted.add(name)
        self._names.add(name)

    def _may_remove(self, name: str, *, known_as_ours: bool) -> bool:
        """Tell whether a file that no longer counts is ours, and no running update's."""
        draft = _DRAFT.fullmatch(name)
        named = draft or _FINISHED.fullmatch(name)
        # On S3 there is no lock, and files of the next generation may be a running update's.
        newest = self.generation + 1 if self.folder.local else self.generation
        if not named or int(named["generation"]) > newest:
            return False
        if draft or known_as_ours:
            return True
        return any(archive.holds(kind, self.file(name)) for kind in ("moments", "model"))

    def _read_manifest(self) -> None:
        """Read the manifest, if there is one, and in the same request the tag of just that one."""
        file = self._manifest_file
        try:
            if file.local:
                data, self._tag = file.read_bytes(), ""
            else:
                data, self._tag = S3Store(file.fs).get_tagged(file.path)
        except FileNotFoundError:
            return
        stored = json.loads(data)
        if not isinstance(stored, dict) or stored.get("format") != FORMAT:
            raise InputError(f"{self._manifest_file}: is not streampca's. Choose an empty folder.")
        archive.check_version(self._manifest_file, stored["format_version"])
        self.manifest = decode_manifest(stored)
        self.generation = int(stored["generation"])

    def _replace_manifest(self, data: bytes) -> None:
        with explain_write_errors(self._manifest_file):
            if self.folder.local:
                self._replace_on_disk(data)
            else:
                self._replace_in_store(data)

    def _replace_on_disk(self, data: bytes) -> None:
        if self._tag is None and self._manifest_file.exists():
            raise OutputError(
                f"{self._manifest_file}: appeared during this update, and is not replaced. "
                "Choose an empty folder."
            )
        _sync(self.folder / "files")
        with self._manifest_file.create() as file:
            file.write(data)
        _sync(self.folder)

    def _replace_in_store(self, data: bytes) -> None:
        """Write the manifest on the condition that it is still the one that was read."""
        file = self._manifest_file
        condition = {"IfNoneMatch": "*"} if self._tag is None else {"IfMatch": self._tag}
        try:
            S3Store(file.fs).put(file.path, data, **condition)
        except OSError as error:
            if isinstance(error, ConnectionError) or not file.is_file():
                raise
            now = file.read_bytes()
            if now == data:  # a request that had gone through was tried again
                return
            if json.loads(now)["generation"] == self.generation:
                raise
            raise OutputError(
                f"{self.folder}: another update finished first, so this one changed nothing. "
                "Run it again."
            ) from error


@contextmanager
def opened_state(folder: Location, found: State | None = None) -> Iterator[State]:
    """Hold a state folder for one update. Bad input leaves the folder as it was.

    One in a store has no lock, and may have been `found` beforehand.
    """
    with ExitStack() as stack:
        if folder.local:
            with explain_write_errors(folder):
                os.makedirs(folder.path, exist_ok=True)
                busy = f"{folder}: another update is running."
                stack.enter_context(locked(folder / "lock", busy))
        state = found or State(folder)
        try:
            yield state
        except StreamPCAError:
            with suppress(OSError):
                state.discard_uncommitted()
            raise


def _sync(folder: Location) -> None:
    """Write a folder to disk. Only then is a file that was renamed safe from a power cut."""
    with suppress(OSError):
        descriptor = os.open(folder.path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
