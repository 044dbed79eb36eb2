"""All that touches another library's internals. tests/test_upstream.py fails if one moves."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any


def set_blas_threads(library: Any, count: int) -> None:
    """Set the threads of one of threadpoolctl's libraries, from whichever thread calls."""
    # From 3.8, threadpoolctl silently ignores all but the first thread to set OpenBLAS.
    release = getattr(library, "clear_controlling_thread", lambda force: None)
    release(force=True)
    library.set_num_threads(count)
    release(force=True)


def without_set_output(method: Any) -> Callable[..., Any]:
    """Return a transformer's method as it was before scikit-learn wrapped it for `set_output`."""
    unwrapped: Callable[..., Any] = method.__wrapped__
    return unwrapped


def objects_in_graph(graph: Mapping[Any, Any]) -> Iterator[Any]:
    """Yield the objects that a Dask graph holds as data, such as the array behind `from_zarr`."""
    for node in graph.values():
        yield getattr(node, "value", node)


def is_unreachable_scheduler(error: Exception) -> bool:
    """Tell whether distributed gave up connecting, which it reports as a plain OSError."""
    return isinstance(error, OSError) and "trying to connect" in str(error)
