"""Delta tables: the live files of one version, as deltalake reads them from the log."""

import base64
import itertools
import json
import posixpath
import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from streampca import upstream
from streampca.data.labels import ChosenRows
from streampca.errors import InputError, listed
from streampca.formats.snapshots import Deleted, LiveFile, Snapshot
from streampca.fs import hive
from streampca.fs.digests import digest
from streampca.fs.failures import extra
from streampca.fs.locations import Location
from streampca.fs.pool import at_once

LOG = "_delta_log"
# The reader features that are honoured, or are refused only where a table makes use of them.
_KNOWN_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
}
_THROUGH_DELTALAKE = "from Python, pass the rows as deltalake reads them: DeltaTable(path).scan()"
# Commits and checkpoints are named by their version. Checksums and drafts are not needed.
_OF_A_VERSION = re.compile(r"(\d{20})[\w.-]*\.(json|parquet)")
_SIDECAR = re.compile(r"_sidecars/[\w.-]+\.parquet")
_OUTSIDE_THE_TABLE = re.compile(r"/|[A-Za-z][\w+.-]*:/|(.*/)?\.\./")
# A file of deletion vectors is named by a UUID in Z85, which is Base85 with other letters.
_Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
_BASE85 = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"
_UUID_LETTERS = 20
# The options of S3 as deltalake names them, in lower case and without "aws_", and as s3fs does.
_S3_OPTIONS = {
    "access_key_id": "key",
    "secret_access_key": "secret",
    "session_token": "token",
    "endpoint": "endpoint_url",
    "endpoint_url": "endpoint_url",
    "profile": "profile",
}


def latest_snapshot(folder: Location) -> Snapshot:
    """Return the latest version of the table in a folder."""
    with extra("delta", f"{folder} (a Delta table)"):
        from deltalake import DeltaTable
    with _with_log_on_disk(folder) as path:
        return snapshot_of(
            DeltaTable(path), folder, copy=None if folder.local else Location.of(path)
        )


def folder_of(table: Any, storage_options: Mapping[str, Any] | None) -> Location:
    """Return where a `DeltaTable` lies. On S3, its own options serve unless others are given."""
    url = str(table.table_uri).rstrip("/")
    if storage_options is None and url.startswith(("s3://", "s3a://")):
        storage_options = _for_s3fs(upstream.delta_storage_options(table))
    return Location.of(url, storage_options)


def snapshot_of(table: Any, folder: Location, *, copy: Location | None = None) -> Snapshot:
    """Return the version that a `DeltaTable` has loaded, or refuse what cannot be read rightly.

    `copy` is where it was loaded from, if that has only the log of the table in `folder`.
    """
    import pyarrow as pa

    _refuse_features(table, folder)
    # `pa.table` would import pandas, which takes longer than reading the log.
    actions = pa.RecordBatchReader.from_stream(table.get_add_actions()).read_all()
    paths = actions["path"].to_pylist()
    vectors = _deletion_vectors(table, actions)
    vector_files = set(filter(None, map(_file_of, vectors.values())))
    if elsewhere := next(filter(_OUTSIDE_THE_TABLE.match, [*paths, *vector_files]), None):
        raise InputError(
            f"{folder}: is a Delta table with files outside its folder, as a shallow clone has "
            f"({Path(elsewhere).name}). Make a deep clone, or {_THROUGH_DELTALAKE}."
        )
    if copy:
        _fetch(vector_files, folder, copy)
    deleted = _deleted_rows(table, vectors) if vectors else {}
    folders = _hive_folders(actions, table.metadata().partition_columns)
    files = [
        LiveFile(path=unquote(path), folder=keys, deleted=deleted.get(unquote(path)))
        for path, keys in zip(paths, folders, strict=True)
    ]
    # Names are random, so within a partition the files come in the order of their writing.
    order = sorted(zip(actions["modification_time"].to_pylist(), paths, itertools.count()))
    return Snapshot(
        name=f"version {table.version()} of the Delta table",
        columns=pa.schema(table.schema().to_arrow()),
        files=[files[position] for _, _, position in order],
    )


@contextmanager
def _with_log_on_disk(folder: Location) -> Iterator[str]:
    """Give a local folder that has the table's log, from its last checkpoint on.

    deltalake's own client takes other options than fsspec's, and finds credentials in other ways.
    Reading a copy needs neither, so the log is reached exactly as the data is.
    """
    if folder.local:
        yield folder.path
        return
    log, first_version = folder / LOG, 0
    with suppress(FileNotFoundError):
        first_version = json.loads((log / "_last_checkpoint").read_bytes())["version"]

    def is_needed(name: str) -> bool:
        found = _OF_A_VERSION.fullmatch(name)
        return int(found[1]) >= first_version if found else bool(_SIDECAR.fullmatch(name))

    with tempfile.TemporaryDirectory(prefix="streampca-") as scratch:
        names = [name for name, _, _ in log.walk() if is_needed(name)]
        _fetch(names, log, Location.of(scratch) / LOG)
        yield scratch


def _fetch(names: Iterable[str], folder: Location, copy: Location) -> None:
    def fetch(name: str) -> None:
        (copy / name).write_bytes((folder / name).read_bytes(), durable=False)

    at_once(fetch, list(names))


def _refuse_features(table: Any, folder: Location) -> None:
    """Refuse a table whose files do not hold its rows as plain Parquet does."""
    if unknown := sorted(set(table.protocol().reader_features or ()) - _KNOWN_FEATURES):
        raise InputError(
            f"{folder}: is a Delta table with the reader feature {listed(unknown)}, which "
            f"streampca does not read. Write it without that, or {_THROUGH_DELTALAKE}."
        )
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") == "none":
        return
    for field in table.schema().fields:
        stored_as = field.metadata.get("delta.columnMapping.physicalName", field.name)
        if stored_as != field.name:
            raise InputError(
                f"{folder}: is a Delta table with column mapping (columnMapping), and its files "
                f'hold "{field.name}" under another name. Write it without column mapping, or '
                f"{_THROUGH_DELTALAKE}."
            )


def _deletion_vectors(table: Any, actions: Any) -> dict[str, dict[str, Any]]:
    """Return what the log says of each deletion vector, by the path of its data file."""
    if "deletionVectors" not in (table.protocol().reader_features or ()):
        return {}
    pairs = zip(actions["path"].to_pylist(), actions["deletion_vector"].to_pylist(), strict=True)
    return {unquote(path): vector for path, vector in pairs if vector}


def _file_of(vector: Mapping[str, Any]) -> str | None:
    """Return the path of the file that holds a deletion vector, unless the log itself does."""
    text: str = vector["pathOrInlineDv"]
    if vector["storageType"] != "u":
        return None if vector["storageType"] == "i" else text
    prefix, letters = text[:-_UUID_LETTERS], text[-_UUID_LETTERS:]
    name = uuid.UUID(bytes=base64.b85decode(letters.translate(str.maketrans(_Z85, _BASE85))))
    return posixpath.join(prefix, f"deletion_vector_{name}.bin")


def _deleted_rows(table: Any, vectors: Mapping[str, Mapping[str, Any]]) -> dict[str, Deleted]:
    """Return the rows that each vector marks, as deltalake decodes and checks them."""
    import pyarrow as pa

    top, found = unquote(table.table_uri).rstrip("/") + "/", {}
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for url, live in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
            flags = live.values.to_numpy(zero_copy_only=False)
            found[unquote(url).removeprefix(top)] = ChosenRows.of([~flags])
    return {
        path: Deleted(stamp=digest(sorted(vector.items())), rows=found[path])
        for path, vector in vectors.items()
    }


def _hive_folders(actions: Any, keys: list[str]) -> list[str]:
    """Return each file's partition values as a hive folder, whatever its path says."""
    if not keys:
        return [""] * len(actions)
    values = actions["partition"].combine_chunks()
    names = [
        [
            f"{quote(key, safe='')}={quote(text, safe='') if text else hive.NULL}"
            for text in values.field(key).cast("string").to_pylist()
        ]
        for key in keys
    ]
    return ["/".join(of_file) for of_file in zip(*names, strict=True)]


def _for_s3fs(options: Mapping[str, str]) -> dict[str, Any]:
    """Return deltalake's options for S3 as s3fs takes them."""
    given = {name.lower().removeprefix("aws_"): value for name, value in options.items()}
    translated: dict[str, Any] = {
        ours: given[theirs] for theirs, ours in _S3_OPTIONS.items() if theirs in given
    }
    if region := given.get("region", given.get("default_region")):
        translated["client_kwargs"] = {"region_name": region}
    if given.get("skip_signature", "").lower() == "true":
        translated["anon"] = True
    return translated
