"""Azure Blob Storage."""

from streampca.fs.stores.store import Store


class AzureStore(Store):
    """Azure's blobs."""
