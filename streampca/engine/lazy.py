"""A function of each run of parts, as a Dask array that reads nothing until it is computed."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.source import Part, Source, rows_of
from streampca.engine.graph import run_fold


def lazy_rows(
    source: Source,
    tasks: Sequence[Sequence[Part]],
    fold: Callable[[Sequence[Part]], Array],
    width: int,
    dtype: np.dtype,
) -> Any:
    import dask.array
    from dask.task_spec import DataNode, Task, TaskRef

    name = f"project-{uuid.uuid4().hex}"
    recipe = f"recipe-{name}"
    graph = {**source.graph, recipe: DataNode(recipe, fold)}
    tasks = tasks or [()]
    for index, task in enumerate(tasks):
        chunks = [TaskRef(need) for part in task for need in part.needs]
        graph[name, index, 0] = Task((name, index, 0), run_fold, TaskRef(recipe), task, *chunks)
    lengths = tuple(np.nan if rows is None else rows for rows in map(rows_of, tasks))
    return dask.array.Array(graph, name, (lengths, (width,)), meta=np.empty((0, width), dtype))
