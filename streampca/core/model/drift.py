"""Whether one model differs from another by more than a threshold and than sampling explains.

Sampling errors are those of independent Gaussian rows, taken at five standard deviations to
leave room for heavier tails.
"""

from dataclasses import dataclass, replace

import numpy as np

from streampca.core.model.model import Model
from streampca.core.tiles import Array
from streampca.errors import InputError

_SIGMAS = 5.0
_LARGEST_SHIFT = 1e6  # stands in for a move of something that did not vary


@dataclass(frozen=True)
class Thresholds:
    max_angle: float = 10.0  # degrees
    max_shift: float = 0.25  # standard deviations
    max_change: float = 0.05  # in the share of the variance that the reference explains

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not value >= 0:
                raise InputError(f"{name} must be 0 or more, not {value!r}.")


@dataclass(frozen=True)
class Drift:
    drifted: bool
    reasons: list[str]
    n_samples: float
    # In degrees: between the two subspaces, and the largest between the first j components of
    # each, by j, where the gap after the j-th variance is wide enough to tell.
    principal_angles: list[float]
    judged_angles: dict[int, float]
    mean_shift: float  # the largest, of a feature or along a component, in standard deviations
    explained_reference: float
    explained_current: float
    features: list[dict[str, object]]  # those that moved most


def compare(
    reference: Model,
    current: Model,
    covariance: Array | None,
    names: list[str],
    centred: bool,
    limits: Thresholds,
    tails: float = 1.0,
) -> Drift:
    """`covariance` is the current one in the reference's scale, where it is known in full.

    `tails` is how much more the squares of the rows vary than Gaussian ones do.
    """
    rank = int(np.count_nonzero(reference.explained_variance))
    axes, variances = reference.components[:rank], reference.explained_variance[:rank]
    # The current components, in the reference's scale.
    stretch = np.where(reference.empty, 0.0, current.finite_scale / reference.scale)
    loadings = np.sqrt(current.explained_variance)[:, None] * current.components * stretch
    _, roots, now = np.linalg.svd(loadings, full_matrices=False)
    now = now[roots > 1e-9 * roots[0]]
    chance = 1 / _independent(reference) + 1 / _independent(current)

    reasons = []
    shifts, spreads, moved = _mean_shifts(reference, current, centred, chance, limits)
    if (differ := reference.empty != current.empty).any():
        at = int(np.argmax(differ))
        reasons.append(f"{names[at]} {'has no values' if current.empty[at] else 'now has values'}")
    if moved.any():
        at = int(np.argmax(np.abs(shifts) * moved))
        what = names[at] if at < len(names) else f"pc{at - len(names) + 1}"
        reasons.append(f"the mean of {what} moved by {shifts[at]:+.3g} standard deviations")

    before = float(reference.explained_variance_ratio.sum())
    total = float(current.column_variance @ stretch**2) or 1.0
    least, explained, most = _explained(axes, current, loadings, now, stretch, covariance) / total
    noise = _SIGMAS * _share_error(reference) * np.sqrt(chance * tails)
    optimism = replace(reference, n_samples=_independent(reference)).optimism
    fell = before - most > max(limits.max_change, noise + 2 * optimism)
    if fell or least - before > max(limits.max_change, noise):
        reasons.append(f"the reference explains {explained:.1%} of the variance, not {before:.1%}")

    judged = {}
    overlap = axes @ now.T
    for count, allowed in _resolved_cuts(reference, variances, chance * tails):
        if count <= len(now):
            judged[count] = degrees = float(_angles(overlap[:count, :count]).max())
            if degrees > max(limits.max_angle, allowed) and not any("turned" in r for r in reasons):
                what = "pc1" if count == 1 else f"the span of pc1 to pc{count}"
                reasons.append(f"{what} turned by {degrees:.1f} degrees")

    order = np.argsort(-np.hypot(shifts[: len(names)], np.log(np.maximum(spreads, 1e-6))))[:10]
    features = [
        {"name": names[at], "shift": float(shifts[at]), "spread": float(spreads[at])}
        for at in order
    ]
    return Drift(
        bool(reasons),
        reasons,
        current.n_samples,
        _angles(overlap[:, :rank]).tolist(),
        judged,
        float(np.abs(shifts).max()),
        before,
        float(explained),
        features,
    )


def _angles(overlap: Array) -> Array:
    cosines = np.linalg.svd(overlap, compute_uv=False) if overlap.size else np.zeros(0)
    return np.asarray(np.degrees(np.arccos(np.minimum(cosines, 1.0))))


def _mean_shifts(
    reference: Model, current: Model, centred: bool, chance: float, limits: Thresholds
) -> tuple[Array, Array, Array]:
    """Shifts of the features and then the components; ratios of spread; which shifts count."""
    unseen = reference.empty | current.empty
    moved, before, after = (
        np.where(unseen, 0.0, values) / reference.scale
        for values in (
            current.column_mean - reference.column_mean,
            reference.column_spread,
            current.column_spread,
        )
    )
    spreads = np.divide(after, before, out=np.ones(len(after)), where=before > 0)
    unit, widest = np.where(before > 0, before, after), np.maximum(before, after)
    if centred:
        kept = reference.explained_variance > 0
        deviations = np.sqrt(reference.explained_variance[kept])
        # A weak component's variance is underestimated when rows are few.
        shrinkage = max(1 - np.sqrt(len(unit) / _independent(reference)), 0.05)
        moved = np.append(moved, reference.components[kept] @ moved)
        unit, widest = np.append(unit, deviations), np.append(widest, deviations / shrinkage)
    shifts = np.divide(moved, unit, out=np.sign(moved) * _LARGEST_SHIFT, where=unit > 0)
    sigmas = np.sqrt(_SIGMAS**2 + 2 * np.log(len(moved)))  # of the largest among so many
    beyond_chance = np.abs(moved) > sigmas * widest * np.sqrt(chance)
    return shifts, spreads, beyond_chance & (np.abs(shifts) > limits.max_shift)


def _independent(model: Model) -> float:
    """A heavy row is still one draw."""
    return min(model.n_samples, model.n_rows)


def _explained(
    axes: Array,
    current: Model,
    loadings: Array,
    now: Array,
    stretch: Array,
    covariance: Array | None,
) -> Array:
    """The current variance along the axes: at least, probably, and at most."""
    if covariance is not None:
        return np.full(3, np.einsum("ij,ij", axes @ covariance, axes))
    known = float(((loadings @ axes.T) ** 2).sum())
    outside = max(len(axes) - float(((now @ axes.T) ** 2).sum()), 0.0)
    left = max(float(current.column_variance @ stretch**2 - (loadings**2).sum()), 0.0)
    usual = left / max(axes.shape[1] - len(now), 1)
    largest = max(current.next_variance * float(stretch.max()) ** 2, usual)
    return np.asarray(known + np.minimum(outside * np.array([0.0, usual, largest]), left))


def _share_error(model: Model) -> float:
    """The standard error of the explained share, times the root of the rows."""
    ratios = model.explained_variance_ratio
    share = ratios.sum()
    return float(np.sqrt(2 * ((1 - share) ** 2 * (ratios**2).sum() + share**2 * model.residual[1])))


def _resolved_cuts(model: Model, variances: Array, chance: float) -> list[tuple[int, float]]:
    """Each j whose first j components are told from the rest, with the angle that chance allows."""
    ratios, beyond = (v / (model.total_variance or 1.0) for v in (variances, model.next_variance))
    with np.errstate(divide="ignore", invalid="ignore"):
        mixing = np.triu(
            np.multiply.outer(ratios, ratios) / np.subtract.outer(ratios, ratios) ** 2, 1
        )
        mixing = np.column_stack([mixing, ratios * model.residual[0] / (ratios - beyond) ** 2])
    # The sum over components before the cut and after it.
    after = np.cumsum(np.minimum(np.nan_to_num(mixing, nan=1e30), 1e30)[:, ::-1], axis=1)[:, ::-1]
    sines = _SIGMAS * np.sqrt(chance * np.cumsum(after, axis=0).diagonal(1))
    cuts = np.flatnonzero(sines < 0.5)[:100]  # each costs an SVD
    return [(int(at) + 1, float(np.degrees(np.arcsin(sines[at])))) for at in cuts]
