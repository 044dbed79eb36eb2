"""Partition keys in folder names, such as events/day=2024-05-01/."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from streampca.io.listing import File

_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Keys:
    """One file's keys, which read as columns that hold one value."""

    values: Mapping[str, Any]
    schema: Any

    @classmethod
    def of_each(cls, files: Sequence[File]) -> list["Keys"]:
        texts = [file.keys() for file in files]
        names = dict.fromkeys(name for keys in texts for name in keys)
        # Only where no zero would be lost.
        whole = {
            name
            for name in names
            if all(
                re.fullmatch(rf"0|-?[1-9]\d{{0,17}}|{_NULL}", keys.get(name, "0")) for keys in texts
            )
        }
        schema = pa.schema([(name, pa.int64() if name in whole else pa.string()) for name in names])

        def value(name: str, text: str) -> Any:
            return None if text == _NULL else int(text) if name in whole else unquote(text)

        return [cls({n: value(n, keys.get(n, _NULL)) for n in names}, schema) for keys in texts]

    def extend(self, stored: Any) -> Any:
        """A file's schema, with the keys that it does not store itself."""
        for key in self.schema:
            if key.name not in stored.names:
                stored = stored.append(key)
        return stored

    def columns(self, batch: Any, names: Sequence[str]) -> list[Any]:
        if batch.schema.names == names:
            return list(batch.columns)
        stored = dict(zip(batch.schema.names, batch.columns, strict=True))
        return [
            stored[name] if name in stored else self._repeat(name, len(batch)) for name in names
        ]

    def _repeat(self, name: str, rows: int) -> Any:
        return pa.repeat(pa.scalar(self.values[name], self.schema.field(name).type), rows)
