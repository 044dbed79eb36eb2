"""A state folder: files that never change, and one manifest that says which of them count.

Replacing the manifest is the commit. Files carry the number of the commit that they were written
for, so that cleaning up after one commit never touches those of the next.
"""

import json
import os
import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from streampca.errors import InputError, OutputError, StreamPCAError
from streampca.fs.failures import explain_read_errors, explain_write_errors
from streampca.fs.locations import Location
from streampca.fs.locks import locked
from streampca.store.archive import FORMAT_VERSION, check_version

_FORMAT = "streampca state"
_OUR_FILE = re.compile(r"\.?(\d+)-[0-9a-f]{32}\.npz(\.\w+\.tmp)?")


class State:
    def __init__(self, folder: Location) -> None:
        if not (folder.local or "s3" in folder.fs.protocol):
            raise InputError(f"{folder}: a state folder must be local or on S3.")
        self.folder, self._file = folder, folder / "manifest.json"
        self._tag: str | None = None
        self.manifest: dict[str, Any] = {}
        with explain_read_errors(self._file):
            # The tag is taken first: if the manifest changes in between, the commit fails.
            with suppress(FileNotFoundError):
                self._tag = folder.fs.info(self._file.path).get("ETag", "")
            if self._tag is not None:
                self.manifest = json.loads(folder.fs.cat_file(self._file.path))
                if self.manifest.get("format") != _FORMAT:
                    raise InputError(f"{self._file}: is not streampca's. Choose an empty folder.")
                check_version(self._file, self.manifest["format_version"])
                _check_entries(self.manifest)
            self.generation = int(self.manifest.get("generation", 0))
            self.present = {child.name for child in (folder / "files").children()}
        self._at_start = frozenset(self.present)

    def file(self, name: str) -> Location:
        return self.folder / f"files/{name}"

    def name_for(self, key: str) -> str:
        """The same on a retry, so that a killed run's work is found again."""
        return f"{self.generation + 1}-{key}.npz"

    def commit(self, content: dict[str, Any], files: Collection[str]) -> None:
        """`files` are those that `content` refers to."""
        marks = {"format": _FORMAT, "format_version": FORMAT_VERSION}
        if self.manifest != marks | {"generation": self.generation} | content:
            manifest = marks | {"generation": self.generation + 1} | content
            self._replace_manifest(json.dumps(manifest, separators=(",", ":")).encode())
            self.manifest, self.generation = manifest, self.generation + 1
        self._at_start = frozenset(files)
        # On S3 there is no lock, and files of the next generation may be a running update's.
        newest = self.generation + self.folder.local
        with suppress(Exception):  # the next run tries again
            for name in self.present - set(files):
                if (ours := _OUR_FILE.fullmatch(name)) and int(ours[1]) <= newest:
                    self.file(name).remove()

    def discard_new_files(self) -> None:
        if self.folder.local:
            for child in (self.folder / "files").children():
                if child.name not in self._at_start:
                    child.remove()

    def _replace_manifest(self, data: bytes) -> None:
        with explain_write_errors(self._file):
            if self.folder.local:
                _sync(self.folder / "files")
                with self._file.create() as file:
                    file.write(data)
                _sync(self.folder)
                return
            condition = {"IfNoneMatch": "*"} if self._tag is None else {"IfMatch": self._tag}
            try:
                self.folder.fs.pipe_file(self._file.path, data, **condition)
            except OSError as error:
                now = self._file.exists() and self.folder.fs.cat_file(self._file.path)
                if now == data:  # the library retried a request that had gone through
                    return
                if now and json.loads(now)["generation"] != self.generation:
                    raise OutputError(
                        f"{self.folder}: another update finished first, so this one changed "
                        "nothing. Run it again."
                    ) from error
                raise


def _check_entries(manifest: dict[str, Any]) -> None:
    for name, entry in manifest["partitions"].items():
        if not all(isinstance(entry[key], str) for key in ("stamp", "file", "content")):
            raise ValueError(f"the entry of {name} is malformed")


def _sync(folder: Location) -> None:
    """A renamed file is safe from a power cut only once its folder has been written too."""
    with suppress(OSError):
        descriptor = os.open(folder.path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def opened_state(folder: Location) -> Iterator[State]:
    """Held by one run at a time. Bad input leaves the folder as it was."""
    with ExitStack() as stack:
        if folder.local:
            with explain_write_errors(folder):
                os.makedirs(folder.path, exist_ok=True)
                busy = f"{folder}: another update is running."
                stack.enter_context(locked(folder / "lock", busy))
        state = State(folder)
        try:
            yield state
        except StreamPCAError:
            with suppress(OSError):
                state.discard_new_files()
            raise
