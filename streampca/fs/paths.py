"""From what a user typed to a file system and one normal spelling of the path."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from streampca.errors import InputError, MissingExtraError
from streampca.fs.failures import needs_extra, without_credentials
from streampca.fs.stores.clients import EXTRAS, client_options

_CACHE_LAYER = re.compile(r"(?:^|(?<=::))(filecache|simplecache|blockcache|cached)(?:://)?::")
_FILE_URL = re.compile(r"(?:file|local)://(?:localhost(?=/))?(?:/(?=[A-Za-z]:))?")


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
    """Open the file system of a URL, or of a chain of them."""
    from fsspec.config import conf
    from fsspec.core import url_to_fs

    protocols = re.findall(r"(?:^|::)([\w+.-]+)://", url)
    shared = {name: value for name, value in options.items() if name not in protocols}
    for protocol in protocols:
        own = dict(options.get(protocol, {}))
        # fsspec gives the options that name no protocol to the first file system of a chain.
        is_first = protocol == protocols[0]
        given = {**conf.get(protocol, {}), **own, **(shared if is_first else {})}
        ours = client_options(protocol, given, is_direct=len(protocols) == 1)
        options[protocol] = own | ours
        if is_first:
            options = {name: value for name, value in options.items() if name not in ours}
    shown = without_credentials(url)
    try:
        fs, path = url_to_fs(url, **options)
    except ImportError as error:
        extras = [EXTRAS[protocol] for protocol in protocols if protocol in EXTRAS]
        remedy = needs_extra(extras[-1]) if extras else error
        raise MissingExtraError(f"{shown}: {remedy}") from error
    except (ValueError, TypeError, OSError) as error:
        raise InputError(f"{shown}: {without_credentials(str(error))}") from None
    return fs, path
