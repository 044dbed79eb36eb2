"""Names that show a file to be streampca's, and say what it was made from.

A folder of tables has no list of its files. The names are its only record, so that
none can be out of step with the files, and its marker is empty, as Polars needs it to be.

    FOLDER/part-[STEM-]NUMBER-of-COUNT-MODEL-TAG-SEAL.SUFFIX
"""

import posixpath
import re
from dataclasses import dataclass

from streampca.fs.digests import digest

MODEL_DIGITS = _SEAL_DIGITS = 8
NAME = re.compile(
    r"part-(?:(?P<stem>[^/]+)-)?(?P<number>\d{6,})-of-(?P<count>\d{6,})"
    rf"-(?P<model>[0-9a-f]+)-(?P<tag>[0-9a-f]+)-[0-9a-f]{{{_SEAL_DIGITS}}}(?P<suffix>\.\w+)"
)


@dataclass(frozen=True, kw_only=True)
class SealedName:
    """The name of one of the `count` files that hold the results of a partition, or all."""

    folder: str  # relative to the output
    stem: str = ""  # the name of the input file, unless the folder is the partition
    number: int
    count: int
    model: str  # the start of the model's id
    tag: str = "0"  # hexadecimal digits, whose meaning is the writer's
    suffix: str

    @classmethod
    def of(cls, path: str, size: int) -> "SealedName | None":
        """Read a relative path, unless streampca did not write a file of this size there."""
        folder, file = posixpath.split(path)
        found = NAME.fullmatch(file)
        if found is None:
            return None
        name = cls(
            folder=folder,
            stem=found["stem"] or "",
            number=int(found["number"]),
            count=int(found["count"]),
            model=found["model"],
            tag=found["tag"],
            suffix=found["suffix"],
        )
        return name if name.path(size) == path else None

    def path(self, size: int) -> str:
        """Return the relative path of a file of this size. The seal is a digest of both."""
        stem = f"{self.stem}-" if self.stem else ""
        start = f"part-{stem}{self.number:06}-of-{self.count:06}-{self.model}-{self.tag}"
        seal = digest(self.folder, start, self.suffix, size)[:_SEAL_DIGITS]
        return posixpath.join(self.folder, f"{start}-{seal}{self.suffix}")
