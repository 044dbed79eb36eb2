"""A model of fewer components, made from a larger one without the data."""

from dataclasses import replace

import numpy as np

from streampca.core.model.model import Model
from streampca.core.model.spectrum import SAME_SHARE, count_for_fraction
from streampca.errors import InputError
from streampca.results.model import FittedModel


def truncated(fitted: FittedModel, n_components: object) -> FittedModel:
    """Return the model that a fit with this count or fraction would have given."""
    options = replace(fitted.options, n_components=n_components)  # type: ignore[arg-type]
    count = _count(fitted.model, options.n_components)
    if count == len(fitted.model.components):
        return replace(fitted, options=options)
    if fitted.model.solver == "em":
        raise InputError(
            'This model was fitted through gaps with missing="model", where every component '
            f"depends on how many there are. Fit again with n_components={count} (-k {count})."
        )
    return replace(fitted, model=_leading(fitted.model, count), options=options)


def _count(model: Model, wanted: int | float | str | None) -> int:
    """Return the number of components that is asked for, or refuse what the model lacks."""
    held = len(model.components)
    if isinstance(wanted, int):
        if wanted > held:
            raise InputError(
                f"The model has {held:,} components, so it cannot give {wanted:,} (-k). Ask for "
                f"{held:,} or fewer, or fit again."
            )
        return wanted
    if not isinstance(wanted, float):
        raise InputError(
            f"A model is truncated (-k) to a count or a fraction of the variance, not {wanted!r}."
        )
    shares = model.explained_variance_ratio
    if model.residual[0] > 0 and shares.sum() < wanted - SAME_SHARE:
        raise InputError(
            f"The model's {held:,} components hold {shares.sum():.4%} of the variance, so they "
            f"cannot give {wanted} (-k). Ask for less, or fit again."
        )
    enough = count_for_fraction(shares, wanted)
    return max(min(enough, int(np.count_nonzero(model.explained_variance))), 1)


def _leading(model: Model, count: int) -> Model:
    """Return the first components, with the variances of the others among the discarded ones."""
    dropped = model.explained_variance_ratio[count:]
    return replace(
        model,
        # Copies, since a view would keep the whole of the larger model in memory.
        components=model.components[:count].copy(),
        explained_variance=model.explained_variance[:count].copy(),
        residual=model.residual + [np.sum(dropped**power) for power in (1, 2, 3)],
        next_variance=float(model.explained_variance[count]),
    )
