"""A Dask array that threads compute straight into the result. Importing it imports dask.array."""

from collections.abc import Callable, Mapping
from typing import Any

import dask.array
import dask.threaded
import numpy as np
from dask.base import get_scheduler
from dask.core import flatten

from streampca.core.tiles import Array


class InPlaceArray(dask.array.Array):
    """An array whose `compute` does not make each chunk and then copy it, as Dask's does.

    That halves the memory, whose first use takes longer than the arithmetic. Whatever is derived
    from the array, or copied from it, is a plain Dask array.
    """

    # The graph in which the chunks write to a given array, by the name that it holds for.
    # Assigning to elements gives an array another name.
    graph_writing_to: Mapping[str, Callable[[Array], Mapping[Any, Any]]] = {}

    def compute(self, **options: Any) -> Any:
        """Return the values as a NumPy array. The options are those of `dask.compute`."""
        graph_writing_to = self.graph_writing_to.get(self.name)
        if graph_writing_to is None or not options.keys() <= {"scheduler", "num_workers"}:
            return super().compute(**options)
        get = get_scheduler(scheduler=options.get("scheduler"), collections=[self])
        if get not in (dask.threaded.get, dask.get):  # others may not share our memory
            return super().compute(**options)
        options.pop("scheduler", None)
        out = np.empty(self.shape, self.dtype)
        get(graph_writing_to(out), list(flatten(self.__dask_keys__())), **options)
        return out
