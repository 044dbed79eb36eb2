"""The options that say how an input is read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from fnmatch import fnmatchcase
from numbers import Integral, Real
from typing import Any

from streampca.errors import InputError, listed

Selector = str | int
TEXT_OPTIONS = ("sep", "decimal", "encoding", "skip_rows", "header")
ROW_OPTIONS = (
    "keep",
    "key",
    "sample_dims",
    "weights",
    "feature_weights",
    "preprocess",
    "na_values",
    "absent",
    *TEXT_OPTIONS,
)
ABSENT = ("error", "fill", "gap")
_LISTS = ("columns", "exclude", "keep", "sample_dims")
# Features and models hold the weights themselves; credentials are never written down.
_NOT_STORED = ("feature_weights", "storage_options", "inherited")
_FUNCTION = "function "


@dataclass(frozen=True, eq=False)
class ReadOptions:
    columns: Sequence[Selector] | None = None
    exclude: Sequence[Selector] | None = None
    keep: Sequence[Selector] | None = None
    key: str | None = None
    sample_dims: Sequence[Selector] | None = None
    weights: Selector | None = None
    feature_weights: Any = None
    preprocess: str | Callable[[Any], Any] | None = None
    na_values: Sequence[float] | None = None  # empty says that no value marks a gap
    absent: str | None = None
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)
    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    header: bool | None = None
    # Set for what format version 1 stored, where "lognorm" took totals over the chosen columns.
    totals_over_chosen: bool | None = None
    # Options that a model remembered. They apply where they can, and are never refused.
    inherited: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        for name in _LISTS:
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, as_selectors(value, name))
        if self.na_values is not None:
            object.__setattr__(self, "na_values", _as_markers(self.na_values))
        if self.absent not in (None, *ABSENT):
            raise InputError(
                f"absent (--absent) must be one of {listed(ABSENT)}, not {self.absent!r}."
            )
        if self.weights is not None and not isinstance(self.weights, str | int):
            raise InputError(
                "weights names the column that holds the row weights. "
                "Pass an array of weights as fit(X, sample_weight=...)."
            )

    def prepares_like(self, other: ReadOptions) -> bool:
        """Tell whether both prepare rows in the same way, as far as names can show."""
        return (self.preprocess_name, self.totals_over_chosen) == (
            other.preprocess_name,
            other.totals_over_chosen,
        )

    def given(self, name: str) -> bool:
        return getattr(self, name) is not None and name not in self.inherited

    def refuse(self, subject: object, kind: str, *names: str) -> None:
        """An option that cannot apply is an error, never ignored."""
        for name in filter(self.given, names):
            flag = "no-header" if name == "header" else name.replace("_", "-")
            raise InputError(f"{subject}: {name} (--{flag}) does not apply to {kind}.")

    def weight_column(self, names: Sequence[str] | None, width: int, subject: object) -> int | None:
        found = [] if self.weights is None else match([self.weights], names, width, subject)
        if len(found) > 1:
            raise InputError(f'{subject}: weights="{self.weights}" matches several columns.')
        return found[0] if found else None

    def positions(
        self, names: Sequence[str] | None, width: int, subject: object
    ) -> tuple[list[int], int | None]:
        """Which of an array's columns are features, and which holds the weights."""
        weights = self.weight_column(names, width, subject)
        left_out = {*match(self.exclude or (), names, width, subject), weights}
        chosen = (
            range(width) if self.columns is None else match(self.columns, names, width, subject)
        )
        features = [at for at in chosen if at not in left_out]
        if not features:
            raise InputError(f"{subject}: columns and exclude leave no feature.")
        return features, weights

    def remembered(self) -> ReadOptions:
        """What a model holds on to."""
        if self.storage_options is None and self.feature_weights is None:
            return self
        return replace(self, storage_options=None, feature_weights=None)

    def identity(self) -> str:
        """Differs when the rows read would. Two lambdas share a name, but not their code."""
        function = getattr(self.preprocess, "func", self.preprocess)
        code = getattr(function, "__code__", None)
        cells = [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
        bound = (
            *getattr(self.preprocess, "args", ()),
            *getattr(self.preprocess, "keywords", {}).values(),
        )
        values = (*(code.co_consts + code.co_names if code else ()), *cells, *bound)
        numbers = [value for value in values if isinstance(value, int | float | str)]
        return repr((self.to_json(), code and code.co_code, numbers))

    @property
    def preprocess_name(self) -> str | None:
        if self.preprocess is None or isinstance(self.preprocess, str):
            return self.preprocess
        function = getattr(self.preprocess, "func", self.preprocess)
        return _FUNCTION + getattr(function, "__name__", type(function).__name__)

    def to_json(self) -> dict[str, Any]:
        stored = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in _NOT_STORED}
        stored["preprocess"] = self.preprocess_name
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in stored.items()
            if value is not None
        }

    def inherit(self, earlier: ReadOptions, *names: str) -> ReadOptions:
        """Fill in what this does not say from how earlier data was read."""
        if self.preprocess is not None and self.preprocess_name != earlier.preprocess_name:
            raise InputError(
                f"preprocess is {self.preprocess_name}, but the model was fitted with "
                f"{earlier.preprocess_name or 'none'}. New data must be prepared in the same way."
            )
        taken = {name: getattr(earlier, name) for name in names if getattr(self, name) is None}
        taken = {name: value for name, value in taken.items() if value is not None}
        merged = replace(self, inherited=self.inherited | set(taken), **taken) if taken else self
        if isinstance(merged.preprocess, str) and merged.preprocess.startswith(_FUNCTION):
            name = merged.preprocess.removeprefix(_FUNCTION)
            raise InputError(
                f"The model was fitted with the preprocess function {name}, and a file keeps only "
                f"its name. Give it again, from Python: streampca.open(X, preprocess={name})."
            )
        return merged


@dataclass(frozen=True)
class Input:
    """Data, and how to read it. Made by `streampca.open`."""

    data: Any
    reading: ReadOptions = ReadOptions()
    opened: bool = True  # False for data passed as it is

    @classmethod
    def of(cls, data: Any) -> Input:
        return data if isinstance(data, Input) else cls(data, opened=False)


def open(
    X: Any,
    *,
    columns: Sequence[Selector] | None = None,
    exclude: Sequence[Selector] | None = None,
    keep: Sequence[Selector] | None = None,
    key: str | None = None,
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

    columns, exclude: features by name, glob or 0-based position.
    keep: columns of a table that are copied beside the scores.
    key: the array, variable or layer inside a group.
    sample_dims: the dimensions that count as rows; the first by default.
    weights: the column that holds row weights.
    feature_weights: a multiplier for each feature, applied after standardising, or "coslat".
    preprocess: "l2", "log1p", "lognorm", or a function from a block of rows to a block of rows.
    na_values: stored values that mark a gap, in place of those that the file declares.
    absent: what an unwritten or lost chunk is: "error", "fill" (its fill value) or "gap".
    storage_options: passed to fsspec for URLs, and never stored.
    sep, decimal, encoding, skip_rows, header: overrule what is found in a text file.
    """
    options = {name: value for name, value in locals().items() if name != "X" and value is not None}
    earlier = Input.of(X)
    return Input(earlier.data, replace(earlier.reading, **options))


def _as_markers(value: Any) -> tuple[float, ...]:
    """Return `na_values` as Python numbers. Integers stay whole, since float64 may round them."""
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(item, Real) for item in items):
        raise InputError(f"na_values (--na-values) takes numbers, not {value!r}.")
    return tuple(int(item) if isinstance(item, Integral) else float(item) for item in items)


def as_selectors(value: Any, option: str) -> tuple[Selector, ...]:
    items = [value] if isinstance(value, str | Integral) else list(value)
    if items and all(type(item).__name__ == "bool" for item in items):
        return tuple(at for at, chosen in enumerate(items) if chosen)
    if not all(isinstance(item, str | Integral) for item in items):
        raise InputError(f"{option} takes names or positions, not {value!r}.")
    return tuple(str(item) if isinstance(item, str) else int(item) for item in items)


def match(
    selectors: Sequence[Selector],
    names: Sequence[str] | None,
    width: int,
    subject: object,
    required: bool = True,
) -> list[int]:
    """Positions of the columns meant by names, globs or positions, in the order asked."""
    position = {name: at for at, name in reversed(list(enumerate(names or ())))}
    chosen: list[int] = []
    for selector in selectors:
        if selector in position:
            found = [position[str(selector)]]
        elif str(selector).removeprefix("-").isdecimal() and -width <= int(selector) < width:
            found = [int(selector) % width]
        else:
            found = [at for at, name in enumerate(names or ()) if fnmatchcase(name, str(selector))]
        if required and not found:
            there = listed(names, 20) if names else f"unnamed, at positions 0 to {width - 1}"
            raise InputError(f'{subject}: has no column "{selector}". Its columns are {there}.')
        chosen += found
    return list(dict.fromkeys(chosen))
