"""The one reading of the rows that their pictures are drawn from. It needs no Matplotlib."""

import fnmatch
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.row_statistics.distances import Distances
from streampca.core.stats.bins import Bins
from streampca.core.tiles import Array
from streampca.data.derived.rows import no_rows_left
from streampca.data.options import Input
from streampca.data.schema import Table
from streampca.data.selectors import Selector, match
from streampca.data.source import Block, Source
from streampca.engine.resources import Resources
from streampca.errors import InputError, listed
from streampca.formats.objects import is_frame
from streampca.jobs.map_rows import RowMap
from streampca.jobs.project import scoring
from streampca.jobs.sample import DEFAULT_SIZE, Columns, Plane, Rows, Sample, sample
from streampca.results.model import FittedModel

_DENSITY_CELLS = 128  # each way; a cell is then about as large as a point
_IMAGE_CELLS = 512  # each way; about the pixels of a picture on a page
_IDS = ("[iI][dD]", "*_[iI][dD]", "[nN]ame")
_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d|$)")
_FEATURES_BLAMED = 3  # as many as fit on one line of a table


@dataclass(frozen=True, kw_only=True)
class Finding:
    """Why a row is an outlier."""

    place: str  # in the input, as a message would give it
    statistic: str  # "t2" or "q", whichever is further past its limit
    shares: Mapping[int, float]  # of that statistic, for the features with the largest


@dataclass(frozen=True, kw_only=True)
class Survey:
    """A sample of the rows, and what their labels mean."""

    sample: Sample
    own: Sequence[str]  # the labels that say which row is which
    dims: Sequence[str]  # along which the rows run, if those have names
    ids: Sequence[str]  # both of those, and the columns that the user keeps
    positions_locate: bool  # whether a row's position among those read is that in one file
    colours: Any  # an Arrow array with a value for each row of the even sample, or None
    colour_name: str

    @property
    def naming(self) -> Sequence[str]:
        """The labels that a point's name is made of."""
        has_dims = self.dims and set(self.dims) <= set(self.ids)
        return self.dims if has_dims else self.own or self.ids[:1]

    def names(self, rows: Rows) -> list[str] | None:
        """Return a name for each of these rows, or None if they have no labels to make one of."""
        columns = [as_text(rows.labels[name]) for name in self.naming]
        if len(columns) == 1 and len(rows) == self.sample.scored:
            columns = [_shortest_dates(columns[0])]
        return [", ".join(texts) for texts in zip(*columns, strict=True)] or None


@dataclass(frozen=True, kw_only=True)
class Surveyor:
    """Rows that are opened and not yet read."""

    fitted: FittedModel
    given: Input
    row_map: RowMap
    color: Any  # None, a name, or a value for each row

    @classmethod
    def open(
        cls, fitted: FittedModel, given: Input, *, color: Any = None, alpha: float | None = None
    ) -> "Surveyor":
        """Open the rows with their labels. With `alpha` they are also tested for outliers."""
        reading, features = replace(given.reading, labelled=True), fitted.schema.names or ()
        needs_label = isinstance(color, str) and color not in features
        if keep := [*_identifying(fitted, given), *([color] if needs_label else [])]:
            # As a remembered option it is not refused in the name of `keep`, but below in its own.
            inherited = reading.inherited | (set() if reading.given("keep") else {"keep"})
            reading = replace(reading, keep=keep, inherited=inherited)
        # Opened as a table, a frame brings its index, and may hold labels beside its features.
        as_table = is_frame(given.data) and bool(features or needs_label)
        with_labels = Input(given.data, reading, opened=given.opened or as_table)
        row_map = scoring(fitted, with_labels, alpha)
        if needs_label and color not in _label_names(row_map.source):
            raise _unknown_colour(fitted, row_map.source, color)
        if color is not None and not isinstance(color, str):
            _check_one_for_each_row(color, row_map.source.rows, given)
        return cls(fitted=fitted, given=given, row_map=row_map, color=color)

    @property
    def is_raster(self) -> bool:
        """Whether the rows lie in a plane, at two coordinates that are numbers."""
        source = self.row_map.source
        dims = source.labels.dims
        has_both = len(dims) == 2 and set(dims) <= set(_label_names(source))
        return has_both and all(is_number(source.keep.field(name).type) for name in dims)

    def read(
        self,
        components: Sequence[int],
        resources: Resources,
        *,
        size: int = DEFAULT_SIZE,
        images: bool = False,
    ) -> Survey:
        """Read the rows once. With `images`, those of a raster give one for each component."""
        source, color = self.row_map.source, self.color
        names = [self.fitted.score_names[number - 1] for number in components]
        limits = {each.name: each.limit for each in self.row_map.fields if each.limit is not None}
        planes, examine = {}, None
        if images and self.is_raster:
            planes["image"] = Plane(
                bin=partial(_image, source.labels.dims, tuple(names)),
                nbytes=8 * (2 + len(names)) * min(_IMAGE_CELLS**2, source.rows or _IMAGE_CELLS**2),
            )
        if limits:
            names += [*limits, "outlier"]
            planes["outliers"] = Plane(bin=partial(_density, limits), nbytes=8 * _DENSITY_CELLS**2)
            distances = Distances.of_model(self.fitted.model, self.fitted.options.missing)
            examine = partial(_examine, distances)
        features, feature_names = {}, source.schema.names or ()
        if isinstance(color, str) and color in feature_names:
            features[color] = feature_names.index(color)
        drawn = sample(
            self.row_map,
            names,
            resources,
            size=size,
            features=features,
            planes=planes,
            examine=examine,
        )
        if not drawn.rows and self.given.reading.filters:
            raise no_rows_left(source)
        if not drawn.scored:
            raise InputError(f"{source.name}: has no row without gaps, so there is none to draw.")
        own, dims = tuple(source.labels.own), source.labels.dims
        labels, patterns = _label_names(source), _identifying(self.fitted, self.given)
        kept = [labels[at] for at in match(patterns, labels, 0, source.name, required=False)]
        only_colours = color if isinstance(color, str) and color not in (*own, *kept) else None
        return Survey(
            sample=drawn,
            own=own,
            dims=dims,
            ids=[name for name in labels if name != only_colours],
            positions_locate=len(source.provenance.locations) <= 1
            and not self.given.reading.filters,
            colours=self._colours(drawn),
            colour_name=color if isinstance(color, str) else str(getattr(color, "name", "") or ""),
        )

    def _colours(self, drawn: Sample) -> Any:
        """Return what `color` gives for each row of the even sample."""
        if self.color is None:
            return None
        if isinstance(self.color, str):
            return drawn.even.labels[self.color]
        import pyarrow as pa

        _check_one_for_each_row(self.color, drawn.rows, self.given)
        values, mask = np.asarray(self.color), self.given.reading.mask
        if mask and len(values) == mask.length:
            values = values[mask.between(0, mask.length)]
        values = values[drawn.even.positions]
        try:
            colours = pa.array(values, from_pandas=True)
        except pa.ArrowException:  # objects of several types, or of one that Arrow lacks
            colours = pa.array(map(str, values))
        is_categorical = str(getattr(self.color, "dtype", "")) == "category"
        return colours.dictionary_encode() if is_categorical else colours


def is_number(kind: Any) -> bool:
    """Tell whether an Arrow type holds numbers."""
    from pyarrow import types

    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


def as_text(column: Any) -> list[str]:
    """Return an Arrow column's values as they are shown. A time at midnight is just its date."""
    texts = []
    for value in column.to_pylist():
        if isinstance(value, float):
            texts.append(f"{value:.7g}" if value % 1 else f"{value:.0f}")
        else:
            texts.append("" if value is None else str(value).removesuffix(" 00:00:00"))
    return texts


def _shortest_dates(texts: list[str]) -> list[str]:
    """Cut times down to their years, months or days, if those tell them all apart."""
    if all(map(_DATE.match, texts)):
        for length in map(len, ("2025", "2025-01", "2025-01-31")):
            if len({text[:length] for text in texts}) == len(texts):
                return [text[:length] for text in texts]
    return texts


def _identifying(fitted: FittedModel, given: Input) -> Sequence[Selector]:
    """Return what says which row is which, besides their own labels.

    That is what the user keeps, now or since the fit, or else any column that is named like an id.
    """
    schema = fitted.schema
    if given.reading.keep is not None:
        return given.reading.keep
    if len(schema.row_dims) == 2:  # they place a pixel, even if they have no coordinates
        return (*(fitted.reading.keep or ()), *schema.row_dims)
    if fitted.reading.keep or not (schema.is_table and schema.names):
        return fitted.reading.keep or ()
    if fitted.reading.totals_over_all:  # a kept column would be left out of the totals
        return ()
    return [each for each in _IDS if not fnmatch.filter(schema.raw.names or (), each)]


def _label_names(source: Source) -> list[str]:
    return [] if source.keep is None else list(source.keep.names)


def _unknown_colour(fitted: FittedModel, source: Source, color: str) -> InputError:
    """Return the error for a `color` that names nothing, with the names that it could have."""
    layout = fitted.schema.raw.layout
    columns = layout.other_columns if isinstance(layout, Table) else None
    known = [*source.labels.fields, *_label_names(source), *(columns or ())]
    known = [name for name in dict.fromkeys([*known, *(fitted.schema.names or ())]) if name]
    known = [name for name in known if name != color]
    remedy = f"There are {listed(known, 20)}." if known else "In Python, pass a label for each row."
    return InputError(
        f'{source.name}: color (--color) names "{color}", which is neither a label of its rows '
        f"nor a feature of the model. {remedy}"
    )


def _check_one_for_each_row(color: Any, rows: int | None, given: Input) -> None:
    """Refuse labels that are not one for each row. `rows` is None until they are counted."""
    if np.ndim(color) != 1:
        raise InputError("color takes the name of a column, or an array with a label for each row.")
    mask = given.reading.mask
    if rows not in (None, len(color)) and not (mask and mask.length == len(color)):
        which = "rows that where leaves" if given.reading.filters else "rows"
        raise InputError(
            f"color has {len(color):,} labels, but there are {rows:,} {which}. Give one for each, "
            "or the name of a column."
        )


def _image(dims: Sequence[str], names: Sequence[str], columns: Columns, keep: Any) -> Bins | None:
    """Count the pixels in each cell, and those with scores, and sum each of the scores."""
    scores = np.array([columns[name] for name in names])
    scored = ~np.isnan(scores[0])
    y, x = (np.asarray(keep[name], np.float64) for name in dims)
    layers = np.vstack([np.ones(len(scored)), scored, np.where(scored, scores, 0.0)])
    return Bins.of(x, y, layers, most=_IMAGE_CELLS)


def _density(limits: Mapping[str, float], columns: Columns, keep: Any) -> Bins | None:
    """Count the rows by T² and Q, in cells that are even up to each limit and grow beyond it."""
    x, y = (np.arcsinh(columns[name] / unit_of(limits[name])) for name in ("t2", "q"))
    return Bins.of(x, y, np.ones((1, len(x))), most=_DENSITY_CELLS)


def unit_of(limit: float | None) -> float:
    """Return what a statistic is measured in: its limit, unless that is 0 or infinite."""
    return limit if limit and np.isfinite(limit) else 1.0


def _examine(distances: Distances, row: Block, ratios: Mapping[str, float]) -> Finding:
    """Find the features that put one row past a limit."""
    statistic = max(ratios, key=ratios.__getitem__)
    parts: Array = distances.contributions(statistic, row.values)[0]
    count = min(_FEATURES_BLAMED, len(parts))
    largest = sorted(np.argpartition(-parts, count - 1)[:count], key=lambda each: -parts[each])
    shares = {int(feature): float(parts[feature] / parts.sum()) for feature in largest}
    return Finding(place=row.place(0), statistic=statistic, shares=shares)
