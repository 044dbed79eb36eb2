"""Hive partition keys in folder names, such as events/day=2024-05-01/."""

from urllib.parse import unquote

# What Hive, Spark and Arrow write in place of a null value.
NULL = "__HIVE_DEFAULT_PARTITION__"


def split_key(folder_name: str) -> tuple[str, str | None] | None:
    """Return the unescaped key and value in one folder's name, or None if it is no partition.

    The value is None where the name holds the null marker.
    """
    key, equals, value = folder_name.partition("=")
    if not (key and equals):
        return None
    return unquote(key), None if value == NULL else unquote(value)


def folder_keys(folder: str) -> dict[str, str | None]:
    """Return the keys in a folder's path, outermost first. The innermost of a repeated key wins."""
    return dict(filter(None, map(split_key, folder.split("/"))))


def file_keys(path: str) -> dict[str, str | None]:
    """Return the keys of the folders above a file. Its own name is no key, whatever it holds."""
    return folder_keys(path.rpartition("/")[0])


def table_folder(folder: str) -> str:
    """Return a folder's path less its trailing partitions: "events/day=1" gives "events"."""
    names = folder.split("/")
    while names and split_key(names[-1]):
        names.pop()
    return "/".join(names)
