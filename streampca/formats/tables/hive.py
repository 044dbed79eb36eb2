"""Partition keys in folder names, such as events/day=2024-05-01/."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from streampca.formats.listing import HIVE_NULL, File


@dataclass(frozen=True)
class Keys:
    """One file's keys, which read as columns that hold one value."""

    values: Mapping[str, Any]
    schema: Any
    folder: str  # relative to the input

    @classmethod
    def of_each(cls, files: Sequence[File]) -> list["Keys"]:
        texts = [file.keys() for file in files]
        names = dict.fromkeys(name for keys in texts for name in keys)
        # Only where no zero would be lost.
        whole = {
            name
            for name in names
            if all(
                re.fullmatch(rf"0|-?[1-9]\d{{0,17}}|{HIVE_NULL}", keys.get(name, "0"))
                for keys in texts
            )
        }
        schema = pa.schema([(name, pa.int64() if name in whole else pa.string()) for name in names])

        def value(name: str, text: str) -> Any:
            return None if text == HIVE_NULL else int(text) if name in whole else unquote(text)

        return [
            cls(
                {name: value(name, keys.get(name, HIVE_NULL)) for name in names},
                schema,
                file.folder,
            )
            for keys, file in zip(texts, files, strict=True)
        ]

    def labels(self, stored: Any) -> set[str]:
        """A folder above the input does not make a stored column a key."""
        inside = {name for name in self.values if f"/{name}=" in f"/{self.folder}"}
        return inside | (self.values.keys() - set(stored.names))

    def extend(self, stored: Any) -> Any:
        """A file's schema, with the keys that it does not store itself."""
        for key in self.schema:
            if key.name not in stored.names:
                stored = stored.append(key)
        return stored

    def columns(self, batch: Any, names: list[str]) -> Any:
        """A batch of these columns, stored or not."""
        if batch.schema.names == names:
            return batch
        stored = dict(zip(batch.schema.names, batch.columns, strict=True))
        arrays = [stored[n] if n in stored else self._repeat(n, len(batch)) for n in names]
        return pa.RecordBatch.from_arrays(arrays, names)

    def _repeat(self, name: str, rows: int) -> Any:
        return pa.repeat(pa.scalar(self.values[name], self.schema.field(name).type), rows)
