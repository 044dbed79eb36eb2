"""Matching the features of new data to those of a model, a summary or another file."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streampca.core.tiles import Array
from streampca.data.schema import Grid, Schema, Variables
from streampca.errors import InputError, listed

log = logging.getLogger("streampca")

LACKING = -1  # the position of a fitted feature that new data does not have
SCORE_WITH_GAPS = 'To score it all the same, use missing="mean" or missing="model" (--missing).'

# How far the signatures of one preprocess function can differ. When scoring, it may be given
# float16 now and float64 then.
_SIGNATURE_TOLERANCE_TO_ADD, _SIGNATURE_TOLERANCE_TO_SCORE = 1e-5, 1e-2
# Data sets differ in their rare genes, which add little to a total. With less than this share of
# the genes that are no features, the data has been cut down to a selection.
_LEAST_SHARE_OF_OTHER_GENES = 0.5


@dataclass(frozen=True)
class _Names:
    """What messages call the two sides."""

    found: str
    fitted: str

    def swapped(self) -> "_Names":
        return _Names(self.fitted, self.found)


def align(
    found: Schema,
    fitted: Schema,
    found_name: str,
    fitted_name: str,
    *,
    to_add: bool,
    lacking_are_gaps: bool | None = None,
) -> Array | None:
    """Return where each fitted feature is among the found ones, or None if they line up already.

    Features are matched by name, else by coordinates, else by position. Rows that are to be added
    to the fitted ones (`to_add`) must be the same thing in every way, and bring no more features,
    which would be left out unasked. Rows that are only scored may hold more.

    With `lacking_are_gaps` they may also hold fewer, and a named feature that is not there has the
    position LACKING. It is None where the user has no such choice, so that no message offers one.
    """
    if found is fitted:
        return None
    names = _Names(found_name, fitted_name)
    if to_add:
        _check_same_quantity(found, fitted, names)
        if found.width > fitted.width:
            _positions(fitted, found, names.swapped(), to_add=True)  # names what is extra
    positions = _positions(
        found, fitted, names, to_add=to_add, lacking_are_gaps=None if to_add else lacking_are_gaps
    )
    lacking = [] if positions is None else np.flatnonzero(positions == LACKING).tolist()
    _check_same_units(found, fitted, names)
    _check_same_preprocess(found, fitted, names, to_add)
    _check_totals_comparable(found, fitted, names, features=fitted.width, lacking=len(lacking))
    if to_add:
        _check_totals_comparable(fitted, found, names.swapped(), features=fitted.width)
        _check_same_subset(found.raw, fitted.raw, names)
    elif found.raw.grid and fitted.raw.grid:
        _warn_of_other_level(found.raw.grid, fitted.raw.grid, names)
    if lacking and fitted.names:
        warn_of_lacking(found_name, [fitted.names[feature] for feature in lacking], fitted.width)
    return positions


def warn_of_lacking(subject: object, lacking: Sequence[str], width: int) -> None:
    """Tell the user how many of a model's `width` features the new data does not have."""
    quoted = listed([f'"{name}"' for name in lacking])
    log.warning(
        f"{subject}: lacks {len(lacking):,} of the model's {width:,} features ({quoted}), "
        "which count as gaps in every row."
    )


def _check_same_quantity(found: Schema, fitted: Schema, names: _Names) -> None:
    """Refuse to mix variables. Scoring is free, since each data set has its own name for one."""
    here, there = found.raw.quantity.name, fitted.raw.quantity.name
    if here and there and here != there:
        raise InputError(
            f'{names.found}: holds the variable "{here}", but {names.fitted} holds "{there}". '
            "Choose the data of one variable. If these are one quantity, open each with xarray, "
            "give them one name and pass the DataArrays."
        )


def _check_same_units(found: Schema, fitted: Schema, names: _Names) -> None:
    here, there = found.raw.quantity.units, fitted.raw.quantity.units
    if here and there and here != there:
        raise InputError(
            f'{names.found}: has the units "{here}", but {names.fitted} has "{there}". '
            "Convert the values, or if the units are the same, spell them alike."
        )


def _warn_of_other_level(found: Grid, fitted: Grid, names: _Names) -> None:
    """Tell of a scalar coordinate that differs. One without units, such as a member, may."""
    for name, there in fitted.scalars.items():
        here = found.scalars.get(name)
        if here and there.units and here.units == there.units and here.values != there.values:
            log.warning(
                f"{names.found}: is at {name}={here.values} {here.units}, but {names.fitted} was "
                f"fitted at {there.values}. It is scored all the same."
            )


def _check_same_subset(found: Schema, fitted: Schema, names: _Names) -> None:
    """Refuse unnamed features that were taken from other positions."""
    if not (found.subset and fitted.subset and found.stored.width == fitted.stored.width):
        return
    if not np.array_equal(found.subset.positions, fitted.subset.positions):
        raise InputError(
            f"{names.found} and {names.fitted} hold different columns. Choose the same in both."
        )


def _check_same_preprocess(found: Schema, fitted: Schema, names: _Names, to_add: bool) -> None:
    """Refuse rows whose preprocess functions gave different results on the same trial rows."""
    here, there = (
        side.preprocessed.signature if side.preprocessed else None for side in (found, fitted)
    )
    if here is None or there is None:
        return
    tolerance = _SIGNATURE_TOLERANCE_TO_ADD if to_add else _SIGNATURE_TOLERANCE_TO_SCORE
    if not np.isclose(here, there, rtol=tolerance, atol=0):
        raise InputError(
            f"The preprocess functions of {names.found} and {names.fitted} give different "
            "results. Prepare all rows in the same way."
        )


def _check_totals_comparable(
    found: Schema, fitted: Schema, names: _Names, *, features: int, lacking: int = 0
) -> None:
    """Refuse rows whose "lognorm" totals leave out much that the other side's include."""
    here, there = found.totals_width, fitted.totals_width
    if here is None or there is None or there in (here, here + lacking):
        return
    # A further column of a table may be a label or a count of something else.
    is_table = found.is_table or fitted.is_table
    others_here, others_there = here - (features - lacking), there - features
    if is_table or others_here < _LEAST_SHARE_OF_OTHER_GENES * others_there:
        raise InputError(
            f'{names.found}: "lognorm" would take each row\'s total over {here:,} columns, but for '
            f"{names.fitted} that is {there:,}. Pass the counts of all the genes, not only the "
            "chosen ones, and leave other columns out with exclude (--exclude)."
        )


def _positions(
    found: Schema,
    fitted: Schema,
    names: _Names,
    *,
    to_add: bool,
    lacking_are_gaps: bool | None = None,
) -> Array | None:
    """Return where each fitted feature is among the found ones, or None if in the same place."""
    if found.variables and fitted.variables:
        return _by_variable(found.variables, fitted.variables, names, to_add)
    _check_both_have_variables(found, fitted, names)
    _check_both_have_variables(fitted, found, names.swapped())
    if found.names and fitted.names:
        if found.names == fitted.names:
            return None
        _check_lacking(found.names, fitted.names, names, lacking_are_gaps)
        return _by_name(found.names, fitted.names, names)
    here, there = found.grid, fitted.grid
    if here and there and (here.coords or there.coords or len(here.dims) > 1):
        return _by_coordinates(here, there, names)
    if found.width != fitted.width:
        raise InputError(
            f"{names.found} has {found.width:,} features, but {names.fitted} has "
            f"{fitted.width:,}. Both need the same columns."
        )
    return None


def _by_variable(
    found: Mapping[str, Schema], fitted: Mapping[str, Schema], names: _Names, to_add: bool
) -> Array | None:
    """Match variables by name, and then the features of each."""
    if not to_add and len(found) == len(fitted) and found.keys().isdisjoint(fitted):
        # Each data set has its own names for its variables, so they are taken in order.
        found = dict(zip(fitted, found.values(), strict=True))
    if lacking := [f'"{name}"' for name in fitted if name not in found]:
        raise InputError(
            f"{names.found}: lacks {listed(lacking)}, which {names.fitted} has as variables. "
            "Choose the same ones with key (--key)."
        )
    columns, pieces = Variables(found).columns, []
    for name, variable in fitted.items():
        own = align(found[name], variable, f"{names.found}, {name}", names.fitted, to_add=to_add)
        pieces.append(columns[name].start + (np.arange(variable.width) if own is None else own))
    positions, width = np.concatenate(pieces), sum(each.width for each in found.values())
    return None if np.array_equal(positions, np.arange(width)) else positions


def _check_both_have_variables(one: Schema, other: Schema, names: _Names) -> None:
    """Refuse to match several variables with the grid of a single one."""
    if one.variables and other.grid and not (one.names and other.names):
        raise InputError(
            f"{names.found} holds the variables {listed(list(one.variables))}, but {names.fitted} "
            "holds a single one. Choose the same with key (--key)."
        )


def _check_lacking(
    found: tuple[str, ...], fitted: tuple[str, ...], names: _Names, lacking_are_gaps: bool | None
) -> None:
    """Refuse data that lacks fitted features, unless those may be gaps and others are there."""
    present = set(found)
    lacking = [f'"{name}"' for name in fitted if name not in present]
    if not lacking:
        return
    message = f"{names.found}: lacks {listed(lacking)}, which {names.fitted} has as features."
    if len(lacking) == len(fitted):
        own = listed([f'"{name}"' for name in found])
        raise InputError(f"{message} It has none of them, but {own}. Name the features alike.")
    if not lacking_are_gaps:
        raise InputError(message if lacking_are_gaps is None else f"{message} {SCORE_WITH_GAPS}")


def _by_name(found: tuple[str, ...], fitted: tuple[str, ...], names: _Names) -> Array:
    """Return the position of each fitted name, or LACKING. One that is there twice is refused."""
    position = {name: index for index, name in enumerate(found)}
    wanted = set(fitted)
    for index, name in enumerate(found):
        if name in wanted and position[name] != index:
            raise InputError(
                f'{names.found}: has more than one feature named "{name}", so it cannot be '
                f"matched to {names.fitted}. Make the names unique."
            )
    return np.array([position.get(name, LACKING) for name in fitted])


def _by_coordinates(found: Grid, fitted: Grid, names: _Names) -> Array | None:
    """Return the position of each fitted cell, or None if in the same place. Refuse other grids."""
    unlabelled = not (found.coords and fitted.coords)
    if unlabelled and set(found.dims) != set(fitted.dims) and len(found.dims) == len(fitted.dims):
        # With no labels to go by, the dimensions are taken in order, whatever they are called.
        found = replace(found, dims=dict(zip(fitted.dims, found.dims.values(), strict=True)))
    if dict(found.dims) != dict(fitted.dims):
        raise InputError(
            f"{names.found} has the grid {dict(found.dims)}, but {names.fitted} has "
            f"{dict(fitted.dims)}. Put the data on the same grid."
        )
    order = _cell_order(found, fitted)
    _check_coordinates_comparable(found, fitted, names)
    for name in found.coords.keys() & fitted.coords.keys():
        if not _same_coordinates(found.at_each_cell(name)[order], fitted.at_each_cell(name)):
            raise InputError(
                f'{names.found}: its "{name}" coordinates differ from those of {names.fitted}. '
                "Put the data on the same grid."
            )
    return None if np.array_equal(order, np.arange(len(order))) else order


def _cell_order(found: Grid, fitted: Grid) -> Array:
    """Return the found cells' numbers, with dimensions and coordinates in the fitted order."""
    shape = tuple(found.dims.values())
    order = np.arange(np.prod(shape)).reshape(shape)
    order = order.transpose([list(found.dims).index(dim) for dim in fitted.dims])
    for axis, dim in enumerate(fitted.dims):
        if dim in found.coords and dim in fitted.coords:
            here, there = found.coords[dim].values, fitted.coords[dim].values
            if not np.array_equal(here, there):
                ranks = np.argsort(np.argsort(there, kind="stable"))
                order = order.take(np.argsort(here, kind="stable")[ranks], axis)
    return order.ravel()


def _check_coordinates_comparable(found: Grid, fitted: Grid, names: _Names) -> None:
    """Refuse a dimension that both grids label, but under no common name."""
    shared = found.coords.keys() & fitted.coords.keys()
    compared = {dim for name in shared for dim in fitted.coords[name].dims}
    here, there = (
        {dim for coordinate in grid.coords.values() for dim in coordinate.dims}
        for grid in (found, fitted)
    )
    if unchecked := sorted((here & there) - compared):
        raise InputError(
            f'{names.found}: its coordinates along "{unchecked[0]}" have other names than those '
            f"of {names.fitted}. Rename them, so that they can be shown to be the same grid."
        )


def _same_coordinates(here: Array, there: Array) -> bool:
    if here.dtype.kind not in "fiu" or there.dtype.kind not in "fiu":
        return np.array_equal(here, there)
    # One file may hold in float32 what another holds in float64.
    rounded = min(here.itemsize, there.itemsize) < 8
    return np.allclose(here, there, rtol=2e-7 if rounded else 1e-12, atol=1e-12, equal_nan=True)
