"""`streampca.open`: data together with the options that say how to read it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from streampca.data.labels import ChosenRows
from streampca.data.options import Input, ReadOptions
from streampca.data.selectors import Selector
from streampca.errors import InputError


def open(
    X: Any,
    *,
    columns: Sequence[Selector] | None = None,
    exclude: Sequence[Selector] | None = None,
    keep: Sequence[Selector] | None = None,
    key: str | Sequence[str] | None = None,
    where: Any = None,
    sample_dims: Sequence[Selector] | Selector | None = None,
    weights: Selector | None = None,
    feature_weights: Any = None,
    preprocess: str | Callable[[Any], Any] | None = None,
    na_values: Sequence[float] | float | None = None,
    absent: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip_rows: int | None = None,
    header: bool | None = None,
) -> Input:
    """Say how to read X. Nothing is read until the result is used.

    An option that cannot apply to X is refused, never ignored. A model remembers these options,
    except `where` and `storage_options`, and reads new data in the same way.

    Parameters
    ----------
    X : path, URL, glob, array, table or iterable of batches
        The data, or the result of an earlier `open`, whose options are then added to.
    columns, exclude : list of str or int, optional
        The features to use, or to leave out, by name, glob or 0-based position. For AnnData,
        `columns` may also name a boolean field of `var`.
    keep : list of str or int, optional
        Columns, fields of `obs` or coordinates along the rows that are copied beside the scores,
        and are never features.
    key : str or list of str, optional
        The array, variable or layer inside a group. Several variables on the same rows are
        joined side by side.
    where : list of (name, operator, value), or boolean array, optional
        The rows to use: conditions that must all hold, or a mask over all the rows of X. A name
        is a column, a partition key, a field of `obs` or a coordinate along the rows, and the
        operators are ==, !=, <, <=, >, >=, "in" and "not in". Conditions are added to those of
        an earlier `open`, and a mask to its mask.
    sample_dims : str, int or list of them, optional
        The dimensions that count as rows. By default the time dimension; else every dimension
        but "band", "channel" or "wavelength" where there is one of those; else the first.
    weights : str or int, optional
        The column, field of `obs` or coordinate that holds the row weights.
    feature_weights : array or "coslat", optional
        A multiplier for each feature, applied after standardising.
    preprocess : {"l2", "log1p", "lognorm"} or callable, optional
        What is done to each row first. A function maps a block of rows to a block of rows.
    na_values : number or list of numbers, optional
        Stored values that mark a gap, in place of those that the file declares. An empty list
        says that there are none.
    absent : {"error", "fill", "gap"}, optional
        What an unwritten or lost chunk is. By default a gap where its fill value marks one, and
        an error otherwise.
    storage_options : dict, optional
        Passed to fsspec for URLs, and never stored.
    sep, decimal, encoding : str, optional
        The separator, decimal mark and character encoding of a text file.
    skip_rows : int, optional
        The number of lines above the table in a text file.
    header : bool, optional
        Whether the table in a text file starts with a row of names.

    Returns
    -------
    Input
        An object that can be passed wherever X can.

    Examples
    --------
    >>> import pandas as pd, streampca
    >>> table = pd.DataFrame({"age": [9, 25, 40, 61], "x": [0, 1, 4, 2], "y": [7, 3, 5, 9]})
    >>> adults = streampca.open(table, columns=["x", "y"], where=[("age", ">=", 18)])
    >>> streampca.PCA(1).fit(adults).n_samples_
    3
    """
    # Every parameter but X is the field of ReadOptions that has the same name.
    options = {name: value for name, value in locals().items() if name != "X" and value is not None}
    earlier = Input.of(X)
    if where is not None:
        options |= _both_filters(
            earlier.reading, ReadOptions(where=_in_order_of(earlier.data, where))
        )
    return Input(data=earlier.data, reading=replace(earlier.reading, **options))


def _in_order_of(data: Any, where: Any) -> Any:
    """Line a pandas mask up with a frame or an AnnData that has its labels in another order."""
    table = getattr(data, "obs", data)
    if not (hasattr(where, "iloc") and hasattr(table, "iloc") and hasattr(table, "index")):
        return where
    labels, wanted = where.index, table.index
    if labels.equals(wanted) or len(labels) != len(wanted) or not labels.is_unique:
        return where
    positions = labels.get_indexer(wanted)
    return where.iloc[positions] if wanted.is_unique and (positions >= 0).all() else where


def _both_filters(first: ReadOptions, second: ReadOptions) -> dict[str, Any]:
    """Return the `where` and the `mask` that leave only the rows which both options leave."""
    mask = first.mask or second.mask
    if first.mask and second.mask:
        length = first.mask.length
        if second.mask.length != length:
            raise InputError(
                f"where: the mask has {second.mask.length:,} values, and that of the earlier open "
                f"has {length:,}. Each needs one value for every row of the data."
            )
        mask = ChosenRows.of([first.mask.between(0, length) & second.mask.between(0, length)])
    return {"where": [*(first.where or ()), *(second.where or ())], "mask": mask}
