"""The options that say how an input is read."""

from __future__ import annotations

import os
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.labels import ChosenRows
from streampca.data.schema import Schema
from streampca.data.selectors import Selector, as_selectors, match
from streampca.data.where import Condition, as_conditions, as_mask, is_mask
from streampca.errors import InputError, listed
from streampca.fs.digests import content_digest
from streampca.fs.failures import without_credentials

TEXT_OPTIONS = ("sep", "decimal", "encoding", "skip_rows", "header")
# The options that need rows, and so cannot apply to sums.
ROW_OPTIONS = (
    "keep",
    "key",
    "where",
    "mask",
    "sample_dims",
    "weights",
    "feature_weights",
    "preprocess",
    "na_values",
    "absent",
    *TEXT_OPTIONS,
)
ABSENT = ("error", "fill", "gap")
_SELECTOR_LISTS = ("columns", "exclude", "keep", "sample_dims")
# Features and models hold the weights themselves; credentials are never written down.
_NOT_STORED = ("feature_weights", "storage_options", "inherited", "where", "mask", "labelled")
# What belongs to one call. A model does not remember it.
_FORGOTTEN = ("feature_weights", "storage_options", "where", "mask", "labelled")
# What stands before the name of a preprocess function, where only its name is kept.
_FUNCTION = "function "
# What a model may remember without effect on a bare matrix of its width. Any option that is not
# listed, a new one too, sends such a matrix through the readers.
_IDLE_ON_A_MATRIX = {
    "columns",
    "exclude",
    "keep",
    "key",
    "absent",
    "labelled",
    "inherited",
    *TEXT_OPTIONS,
}


@dataclass(frozen=True, kw_only=True, eq=False)
class ReadOptions:
    """How to read an input. `streampca.open` describes each option; None means not given."""

    columns: Sequence[Selector] | None = None
    exclude: Sequence[Selector] | None = None
    keep: Sequence[Selector] | None = None
    key: str | None = None
    where: Sequence[Condition] | None = None
    mask: ChosenRows | None = None  # what `where` was, if it was a mask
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
    # Set by a job that wants the rows' own labels, which then come first among the kept columns.
    labelled: bool | None = None
    # Options that a model remembered. They apply where they can, and are never refused.
    inherited: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        for name in _SELECTOR_LISTS:
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, as_selectors(value, name))
        if isinstance(self.key, list | tuple):
            object.__setattr__(self, "key", ",".join(map(str, self.key)))
        if is_mask(self.where):
            object.__setattr__(self, "mask", as_mask(self.where))
            object.__setattr__(self, "where", None)
        elif self.where is not None:
            object.__setattr__(self, "where", as_conditions(self.where) or None)
        if self.where and self.mask:
            raise InputError("where takes conditions or a mask, not both. Put all in the mask.")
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

    @property
    def filters(self) -> bool:
        """Whether only some of the rows are used."""
        return bool(self.where or self.mask)

    @property
    def keys(self) -> list[str]:
        """The variables that `key` names, if its commas are not part of one name."""
        return [name.strip() for name in self.key.split(",")] if self.key else []

    @property
    def totals_over_all(self) -> bool:
        """Whether rows are normalised by totals that include the columns that are not chosen."""
        return self.preprocess_name == "lognorm" and not self.totals_over_chosen

    @property
    def leaves_a_matrix_alone(self) -> bool:
        """Whether a model that remembers these options takes a matrix of its features as it is."""
        are_set = {name for name, value in vars(self).items() if value is not None}
        return are_set <= _IDLE_ON_A_MATRIX

    @property
    def preprocess_name(self) -> str | None:
        """What a file keeps of `preprocess`."""
        if self.preprocess is None or isinstance(self.preprocess, str):
            return self.preprocess
        function = getattr(self.preprocess, "func", self.preprocess)
        return _FUNCTION + getattr(function, "__name__", type(function).__name__)

    def prepares_like(self, other: ReadOptions) -> bool:
        """Tell whether both prepare rows in the same way, as far as names can show."""
        same_totals = self.totals_over_all == other.totals_over_all
        return same_totals and self.preprocess_name == other.preprocess_name

    def given(self, name: str) -> bool:
        """Tell whether the user set an option for this input, and not for an earlier one."""
        return getattr(self, name) is not None and name not in self.inherited

    def refuse(self, subject: object, kind: str, *names: str) -> None:
        """Refuse any of these options that was given, since it cannot apply to this `kind`."""
        for name in filter(self.given, names):
            name = "where" if name == "mask" else name
            flag = "no-header" if name == "header" else name.replace("_", "-")
            raise InputError(f"{subject}: {name} (--{flag}) does not apply to {kind}.")

    def weight_column(self, names: Sequence[str] | None, width: int, subject: object) -> int | None:
        """Return the position of the column that holds the row weights, if there is one."""
        found = [] if self.weights is None else match([self.weights], names, width, subject)
        if len(found) > 1:
            raise InputError(f'{subject}: weights="{self.weights}" matches several columns.')
        return found[0] if found else None

    def positions(
        self, names: Sequence[str] | None, width: int, subject: object
    ) -> tuple[Array, int | None]:
        """Return which of an array's columns are features, and which holds the weights."""
        weights = self.weight_column(names, width, subject)
        usable = np.ones(width, bool)
        if self.exclude is not None:
            usable[match(self.exclude, names, width, subject)] = False
        if weights is not None:
            usable[weights] = False
        if self.columns is None:
            features = np.flatnonzero(usable)
        else:
            chosen = np.array(match(self.columns, names, width, subject), np.intp)
            features = chosen[usable[chosen]]
        if not len(features):
            raise InputError(f"{subject}: columns and exclude leave no feature.")
        return features, weights

    def remembered(self) -> ReadOptions:
        """Return the options that a model holds on to."""
        if all(getattr(self, name) is None for name in _FORGOTTEN):
            return self
        unset: dict[str, Any] = dict.fromkeys(_FORGOTTEN)
        return replace(self, **unset)

    def to_json(self) -> dict[str, Any]:
        """Return the options that are set and may be written down, as plain values."""
        stored = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in _NOT_STORED}
        stored["preprocess"] = self.preprocess_name
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in stored.items()
            if value is not None
        }

    def identity(self) -> dict[str, Any]:
        """Return plain values that differ when the rows that are read would."""
        identity = self.to_json()
        if callable(self.preprocess):
            identity["function"] = _describe_function(self.preprocess)
        if self.where:
            identity["where"] = [condition.to_json() for condition in self.where]
        if self.mask:
            identity["mask"] = content_digest(self.mask.bits)
        return identity

    def inherit(self, earlier: ReadOptions, *names: str) -> ReadOptions:
        """Return these options, with those of `names` that are not set taken from `earlier`."""
        if self is earlier is _NO_OPTIONS:
            return self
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


_NO_OPTIONS = ReadOptions()


@dataclass(frozen=True, repr=False)
class Input:
    """Data, and how to read it. Made by `streampca.open`."""

    data: Any
    reading: ReadOptions = _NO_OPTIONS
    opened: bool = True  # False for data passed as it is

    @classmethod
    def of(cls, data: Any) -> Input:
        """Return what the user passed as an Input, if it is not one already."""
        return data if isinstance(data, Input) else cls(data, opened=False)

    def __repr__(self) -> str:
        """Show the call that made it, without the data's values or any credentials."""
        options = self.reading.to_json()
        if self.reading.where:
            options["where"] = [str(condition) for condition in self.reading.where]
        shown = [f"{name}={reprlib.repr(value)}" for name, value in options.items()]
        unshown = ("mask", "feature_weights", "storage_options")
        shown += [f"{name}=..." for name in unshown if getattr(self.reading, name) is not None]
        return f"streampca.open({', '.join([_describe(self.data), *shown])})"

    def is_bare_matrix(self, width: int) -> bool:
        """Tell whether it is a NumPy matrix of real numbers, this wide, that has no options."""
        data = self.data
        if type(data) is not np.ndarray or self.reading is not _NO_OPTIONS:
            return False
        return data.shape[1:] == (width,) and data.dtype.kind in "biuf"

    def is_ready_for(self, schema: Schema, earlier: ReadOptions) -> bool:
        """Tell whether reading it as the fitted data was read would give the very same array.

        Small batches go by this, since opening one takes longer than multiplying it.
        """
        if not self.is_bare_matrix(schema.width):
            return False
        return schema.subset is None and earlier.leaves_a_matrix_alone


def _describe(data: Any) -> str:
    """Name data in a few words. An object's own repr might be long, compute it or hold a secret."""
    if isinstance(data, str | os.PathLike):
        return repr(without_credentials(os.fspath(data)))
    if isinstance(data, list | tuple):
        return f"[{listed([_describe(item) for item in data], 3)}]"
    return f"<{type(data).__name__}>"


def _as_markers(value: Any) -> tuple[float, ...]:
    """Return `na_values` as Python numbers. Integers stay whole, since float64 may round them."""
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(item, Real) for item in items):
        raise InputError(f"na_values (--na-values) takes numbers, not {value!r}.")
    return tuple(int(item) if isinstance(item, Integral) else float(item) for item in items)


def _describe_function(preprocess: Callable[[Any], Any]) -> list[str]:
    """Return a function's code and the plain values in it. Two lambdas share their name."""
    function = getattr(preprocess, "func", preprocess)  # of a functools.partial
    values = [*getattr(preprocess, "args", ()), *getattr(preprocess, "keywords", {}).values()]
    values += [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
    values += getattr(function, "__defaults__", None) or ()
    if code := getattr(function, "__code__", None):
        values += [code.co_code.hex(), *code.co_consts, *code.co_names]
    return [str(value) for value in values if isinstance(value, int | float | str)]
