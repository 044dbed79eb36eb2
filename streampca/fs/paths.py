"""From what a user typed to a file system and one normal spelling of the path."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from streampca.errors import InputError, MissingExtraError
from streampca.fs.failures import needs_extra, without_credentials
from streampca.fs.pool import REQUESTS_AT_ONCE

_CACHE_LAYER = re.compile(r"(?:^|(?<=::))(filecache|simplecache|blockcache|cached)(?:://)?::")
_FILE_URL = re.compile(r"(?:file|local)://(?:localhost(?=/))?(?:/(?=[A-Za-z]:))?")
# These keep no listings, and hand every option that they do not know to the SSH client.
_WITHOUT_LISTINGS_CACHE = ("sftp", "ssh")


def resolve(text: str, storage_options: Mapping[str, Any] | None) -> tuple[Any, str]:
    """Return the fsspec file system that a path or URL names, and the path within it."""
    from fsspec import filesystem

    if "://" not in text:
        return filesystem("file"), normal_path(text)
    # A cache would serve old bytes under the store's new stamp, so the store is read directly.
    url = _CACHE_LAYER.sub("", text)
    if scheme := _FILE_URL.match(url):
        return filesystem("file"), normal_path(_unescaped(url[scheme.end() :]))
    caches = _CACHE_LAYER.findall(text)
    options = {key: value for key, value in (storage_options or {}).items() if key not in caches}
    return _open_store(url, options)


def normal_path(path: str) -> str:
    """Spell a local path as fsspec does: absolute, and with forward slashes on Windows too."""
    from fsspec.implementations.local import make_path_posix

    path = os.path.expanduser(path)
    if os.sep == "/":
        # Unlike Windows, POSIX follows a link before it goes up, so ".." cannot just be cut out.
        before, goes_up, after = f"{path}/".rpartition("/../")
        if goes_up:
            path = f"{os.path.realpath(before + goes_up).rstrip('/')}/{after.lstrip('/')}"
    return str(make_path_posix(os.path.abspath(path)))


def _unescaped(path: str) -> str:
    """Undo a URL's escapes, unless the names on disk have them too, as hive partitions do."""
    escaped = re.match(r".*%[^/]*", path)
    return unquote(path) if escaped and not os.path.lexists(escaped[0]) else path


def _open_store(url: str, options: dict[str, Any]) -> tuple[Any, str]:
    """Open the file system of a URL, or of a chain of them, with no cache of listings."""
    from fsspec.config import conf
    from fsspec.core import url_to_fs

    protocols = re.findall(r"(?:^|::)([\w+.-]+)://", url)
    for protocol in protocols:
        if protocol not in _WITHOUT_LISTINGS_CACHE:
            # A cached listing would hide a change.
            options[protocol] = {**options.get(protocol, {}), "use_listings_cache": False}
        if protocol in ("s3", "s3a"):
            given = {**conf.get(protocol, {}), **options, **options[protocol]}
            options.pop("config_kwargs", None)
            options[protocol]["config_kwargs"] = {
                "max_pool_connections": REQUESTS_AT_ONCE,
                **(given.get("config_kwargs") or {}),
            }
    options.pop("use_listings_cache", None)
    shown = without_credentials(url)
    try:
        fs, path = url_to_fs(url, **options)
    except ImportError as error:
        remedy = needs_extra("s3") if {"s3", "s3a"} & set(protocols) else error
        raise MissingExtraError(f"{shown}: {remedy}") from error
    except (ValueError, TypeError, OSError) as error:
        raise InputError(f"{shown}: {without_credentials(str(error))}") from None
    return fs, path
