"""Sources made from sources: chosen columns, row weights, several inputs as one."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from streampca.core.tiles import Array, densify, is_sparse
from streampca.data.options import Reading
from streampca.data.schema import Features, spread
from streampca.data.source import Block, Grain, Part, Source, Storage, rows_of
from streampca.errors import InputError
from streampca.formats.arrays.numpy import as_numbers
from streampca.fs.digests import content_digest, digest

_LATITUDES = ("lat", "latitude", "nav_lat", "xlat", "tlat")


def choose_columns(source: Source, how: Reading) -> Source:
    """`columns`, `exclude` and `weights`, for sources that read every feature anyway."""
    if how.columns is None and how.exclude is None and how.weights is None:
        return source
    features = source.features
    chosen, weights = how.positions(features.names, features.width, source.name)
    positions = np.array(chosen)
    source = source.map_blocks(partial(_take, positions, weights))
    return replace(source, features=features.take(positions))


def conform(source: Source, wanted: Features, there: str) -> Source:
    """Line a source up with other data, by names or coordinates where both have them."""
    positions = source.features.positions_of(wanted, source.name, there)
    if positions is not None:
        source = source.map_blocks(partial(_take, positions, None))
    return source if source.features is wanted else replace(source, features=wanted)


def _take(positions: Array, weights: int | None, block: Block) -> Block:
    values = block.values[:, positions]
    if is_sparse(values):
        values.sort_indices()
    if weights is None:
        return replace(block, values=values)
    column = densify(block.values[:, [weights]])[:, 0]
    return replace(block, values=values, weights=checked_weights(column, block.place))


def checked_weights(weights: Array, place: Callable[[int], str]) -> Array:
    weights = weights.astype(np.float64, copy=False)
    valid = (weights >= 0) & (weights < np.inf)
    if not valid.all():
        row = int(np.argmin(valid))
        raise InputError(
            f"{place(row)}: the weight is {weights[row]:g}. Weights are frequencies: "
            "they cannot be negative, missing or infinite."
        )
    return weights


def with_row_weights(source: Source, sample_weight: Any) -> Source:
    if sample_weight is None:
        return source
    weights = as_numbers(sample_weight, "sample_weight")
    if not weights.ndim and source.rows is not None:
        weights = np.full(source.rows, weights)
    mismatch = f"sample_weight has the shape {weights.shape}, but needs one weight for each row"
    if weights.ndim != 1 or source.rows not in (None, len(weights)):
        raise InputError(f"{mismatch} of {source.name}, which has {source.rows}.")
    weights = checked_weights(weights, lambda row: f"sample_weight, row {row:,}")

    def parts(grain: Grain) -> Iterator[Part]:
        start = 0
        for part in source.parts(grain):
            if part.rows is None:
                raise InputError(
                    f"{source.name}: its length is not known, so sample_weight cannot be matched "
                    "to its rows. Put the weights in a column: streampca.open(X, weights=...)."
                )
            own, start = weights[start : start + part.rows], start + part.rows
            if start > len(weights):
                break
            yield replace(part, read=partial(_weighed, own, part.read))
        if start != len(weights):
            raise InputError(f"{mismatch} of {source.name}.")

    stamp = source.stamp
    stamped = (lambda: digest(stamp(), content_digest(weights))) if stamp else None
    return replace(source, parts=parts, stamp=stamped)


def _weighed(weights: Array, read: Callable[..., Iterator[Block]], *chunks: Any) -> Iterator[Block]:
    for block in read(*chunks):
        own, weights = np.split(weights, [block.values.shape[0]])
        yield replace(block, weights=own if block.weights is None else own * block.weights)


def with_feature_weights(source: Source, given: Any) -> Source:
    if given is None:
        return source
    features = source.features
    grid, chosen = (
        (features.stored, features.chosen) if features.stored else (features, slice(None))
    )
    if isinstance(given, str):
        weights = _cos_latitude(grid, given, source.name)[chosen]
    elif hasattr(given, "dims") and grid.dims:
        weights = _labelled_weights(grid, given)[chosen]
    elif hasattr(given, "keys") and features.names:  # a dict or a pandas Series
        weights = np.array([given.get(name, np.nan) for name in features.names], np.float64)
    else:
        weights = as_numbers(given, "feature_weights").astype(np.float64)
        if weights.ndim > 1:
            with suppress(ValueError):
                weights = np.broadcast_to(weights, tuple(grid.dims.values())).ravel()[chosen]
    if weights.shape != (features.width,) or not ((weights >= 0) & (weights < np.inf)).all():
        raise InputError(
            f"feature_weights needs {features.width:,} finite values of 0 or more, one for each "
            f"feature of {source.name}: in order, by name, or in the shape of its grid."
        )
    return replace(source, features=replace(features, weights=weights))


def _cos_latitude(features: Features, given: str, name: str) -> Array:
    if given != "coslat":
        raise InputError(f'feature_weights must be "coslat" or an array, not "{given}".')
    found = [coord for coord in features.coords if coord.lower() in _LATITUDES]
    degrees = spread(features, found[0]).astype(np.float64) if found else np.array([np.inf])
    if found and found[0] in features.in_radians:
        degrees = np.degrees(degrees).round(5)  # a pole in float32 is still a pole
    if not np.abs(degrees).max() <= 90.001:
        raise InputError(
            f'{name}: feature_weights="coslat" needs a coordinate "lat" or "latitude", up to 90°, '
            "among the dimensions that are features. Pass the weights as an array instead."
        )
    return np.where(np.abs(degrees) < 90, np.sqrt(np.abs(np.cos(np.radians(degrees)))), 0.0)


def _labelled_weights(features: Features, given: Any) -> Array:
    try:
        labels = {dim: features.coords[dim][1] for dim in given.indexes if dim in features.coords}
        others = {dim: size for dim, size in features.dims.items() if dim not in given.dims}
        full = given.sel(labels).expand_dims(others).transpose(*features.dims)
    except (KeyError, ValueError) as error:
        raise InputError(f"feature_weights is not on the grid of the data ({error}).") from error
    return np.asarray(full, np.float64).ravel()


def concatenate(sources: Sequence[Source]) -> Source:
    """The rows of several sources, one after another."""
    first = sources[0]
    if len(sources) == 1:
        return first
    for source in sources:
        source.features.check_same_variable(first.features, source.name, first.name)
        if source.features.width > first.features.width:  # never drop a feature unasked
            first.features.positions_of(source.features, first.name, source.name)
    sources = [conform(source, first.features, first.name) for source in sources]
    kinds = {source.storage for source in sources}
    if len(kinds) > 1 and Storage.DASK in kinds:
        raise InputError("A list cannot mix Dask collections with other inputs. Join them in Dask.")
    stamps = [source.stamp for source in sources if source.stamp]
    labels: list[Any] = [source.label for source in sources]
    joinable = all(hasattr(each, "followed_by") for each in labels)
    label = labels[0].followed_by(labels[1:]) if joinable else None

    def narrowed(grain: Grain, columns: slice) -> Iterator[Part]:
        return (part for s in sources if s.narrowed for part in s.narrowed(grain, columns))

    return Source(
        f"{first.name} and {len(sources) - 1:,} more",
        first.features,
        np.result_type(*{source.dtype for source in sources}),
        rows_of(sources),
        sum(source.nbytes or 0 for source in sources),
        kinds.pop() if len(kinds) == 1 else Storage.PRIVATE,
        lambda grain: chain.from_iterable(source.parts(grain) for source in sources),
        narrowed=narrowed if all(source.narrowed for source in sources) else None,
        chunk_width=first.chunk_width,
        density=first.density,
        graph=ChainMap(*(source.graph for source in sources if source.graph)),  # type: ignore[arg-type]
        label=label,
        locations=tuple(place for source in sources for place in source.locations),
        stamp=(lambda: digest([s() for s in stamps])) if len(stamps) == len(sources) else None,
        notes=first.notes,
        cautions=lambda: [line for source in sources for line in source.cautions()],
        keep=first.keep,
    )
