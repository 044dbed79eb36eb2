"""Single requests to stores and web servers, each tried again when the link fails."""

from typing import Any

from streampca.fs.stores.blobs import AzureStore, GoogleStore
from streampca.fs.stores.s3 import S3Store
from streampca.fs.stores.store import Store
from streampca.fs.stores.web import WebStore

_STORES: dict[str, type[Store]] = {
    "s3": S3Store,
    "http": WebStore,
    "abfs": AzureStore,
    "gs": GoogleStore,
    "gcs": GoogleStore,
}


def protocol_of(fs: Any) -> str:
    """Return the usual name of an fsspec file system, such as "file", "s3" or "http"."""
    names = fs.protocol
    return str(names if isinstance(names, str) else names[0])


def store_of(fs: Any) -> Store:
    """Return the requests that can be sent through an fsspec file system."""
    return _STORES.get(protocol_of(fs), Store)(fs)
