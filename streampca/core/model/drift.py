"""Whether one model differs from another by more than a threshold and than sampling explains.

Three things are compared: the means, the share of the variance that the reference explains, and
the directions of the leading axes. Sampling errors are those of independent Gaussian rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streampca.core.model.model import Model
from streampca.core.tiles import Array
from streampca.errors import InputError

_SIGMAS = 5.0  # standard errors that chance is allowed, which leaves room for heavier tails
_LARGEST_SHIFT = 1e6  # stands in for a move of something that did not vary
_LEAST_SPREAD = 1e-6  # stands in for the spread of something that has stopped varying
_LEAST_SHRINKAGE = 0.05  # keeps a deviation finite where features outnumber the rows
_LEAST_DEVIATION = 1e-9  # of the largest; a weaker axis is outside the accuracy promise
_MOST_SINE = 0.5  # where chance allows more than 30 degrees, an angle tells nothing
_MOST_CUTS = 100  # each costs an SVD
_TIED = 1e30  # stands in for the infinite mixing of two equal variances
_FEATURES_LISTED = 10


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    """How far each measure may move before it counts as drift."""

    max_angle: float = 10.0  # degrees
    max_shift: float = 0.25  # standard deviations
    max_change: float = 0.05  # in the share of the variance that the reference explains

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not value >= 0:
                raise InputError(f"{name} must be 0 or more, not {value!r}.")


@dataclass(frozen=True, kw_only=True, repr=False)
class Drift:
    """How new data differs from a reference.

    Attributes
    ----------
    drifted : bool
        Whether any measure has moved past its threshold and past sampling error.
    reasons : list of str
        One for each such measure.
    n_samples : float
        The rows of the new data.
    principal_angles : list of float
        The angles between the two subspaces, in degrees.
    judged_angles : dict
        By j, the largest angle between the first j components of each, where the gap after the
        j-th variance is wide enough to tell.
    mean_shift : float
        The largest move of a mean, of a feature or along a component, in standard deviations.
    explained_reference, explained_current : float
        The share of the variance that the reference explains, in its own rows and in the new.
    features : list of dict
        The `name`, `shift` and ratio of `spread` of the features that moved most.
    """

    drifted: bool
    reasons: list[str]
    n_samples: float
    principal_angles: list[float]
    judged_angles: dict[int, float]
    mean_shift: float
    explained_reference: float
    explained_current: float
    features: list[dict[str, object]]

    def __repr__(self) -> str:
        verdict = "; ".join(self.reasons) if self.drifted else "none"
        return (
            f"<Drift in {self.n_samples:,.0f} rows: {verdict}. Largest angle "
            f"{max(self.principal_angles, default=0):.1f}°, largest shift {self.mean_shift:.2g} "
            f"sd, variance explained {self.explained_current:.1%} "
            f"(was {self.explained_reference:.1%})>"
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Comparison:
    """Two models of the same features. `judge` gives the verdict."""

    reference: Model
    current: Model
    covariance: Array | None  # of the current rows in the reference's scale, if known in full
    names: Sequence[str]
    centred: bool
    thresholds: Thresholds

    def judge(self, tails: float = 1.0) -> Drift:
        """Compare the models, given how much more the rows' squares vary than Gaussian ones do."""
        shifts, is_moved = self._mean_shifts()
        explained_before = float(self.reference.explained_variance_ratio.sum())
        least, explained, most = self._explained_now()
        judged, turn = self._turns(tails)

        reasons = self._reasons_in_means(shifts, is_moved)
        if self._share_has_changed(explained_before, least=least, most=most, tails=tails):
            reasons.append(
                f"the reference explains {explained:.1%} of the variance, "
                f"not {explained_before:.1%}"
            )
        if turn:
            reasons.append(turn)
        return Drift(
            drifted=bool(reasons),
            reasons=reasons,
            n_samples=self.current.n_samples,
            principal_angles=_angles(self._cosines[:, : len(self._axes)]).tolist(),
            judged_angles=judged,
            mean_shift=float(np.abs(shifts).max()),
            explained_reference=explained_before,
            explained_current=float(explained),
            features=self._most_moved(shifts[: len(self.names)]),
        )

    @property
    def _axes(self) -> Array:
        """The reference's components that have variance."""
        return self.reference.components[: np.count_nonzero(self.reference.explained_variance)]

    @property
    def _chance(self) -> float:
        """The variance of a difference between two means, for rows of unit variance."""
        return 1 / _independent_rows(self.reference) + 1 / _independent_rows(self.current)

    @cached_property
    def _stretch(self) -> Array:
        """What takes each feature from the current scale to the reference's."""
        return np.where(self.reference.empty, 0.0, self.current.finite_scale / self.reference.scale)

    @cached_property
    def _current_axes(self) -> tuple[Array, Array]:
        """In the reference's scale, the current axes' variances, and their `_cosines`."""
        from scipy.linalg import qr

        loadings = self.current.components * self._stretch
        loadings *= np.sqrt(self.current.explained_variance)[:, None]
        # An SVD of the wide matrix itself would hold several copies of it.
        basis, triangle = qr(loadings.T, mode="economic", overwrite_a=True)
        rotation, deviations, _ = np.linalg.svd(triangle)
        resolved = deviations > _LEAST_DEVIATION * deviations[0]
        return deviations[resolved] ** 2, (self._axes @ basis) @ rotation[:, resolved]

    @property
    def _cosines(self) -> Array:
        """The cosine between each axis of the reference (rows) and each current one (columns)."""
        return self._current_axes[1]

    def _in_reference_scale(self, values: Array) -> Array:
        unseen = self.reference.empty | self.current.empty
        return np.asarray(np.where(unseen, 0.0, values) / self.reference.scale)

    def _mean_shifts(self) -> tuple[Array, Array]:
        """Return the shifts of the features and then of the components, and which of them count."""
        reference, current = self.reference, self.current
        moves = self._in_reference_scale(current.column_mean - reference.column_mean)
        before = self._in_reference_scale(reference.column_spread)
        after = self._in_reference_scale(current.column_spread)
        unit, widest = np.where(before > 0, before, after), np.maximum(before, after)
        if self.centred:
            deviations = np.sqrt(reference.explained_variance[: len(self._axes)])
            # A weak component's variance is underestimated when rows are few.
            shrinkage = max(1 - np.sqrt(len(unit) / _independent_rows(reference)), _LEAST_SHRINKAGE)
            moves = np.append(moves, self._axes @ moves)
            unit, widest = np.append(unit, deviations), np.append(widest, deviations / shrinkage)
        shifts = np.divide(moves, unit, out=np.sign(moves) * _LARGEST_SHIFT, where=unit > 0)
        sigmas = np.sqrt(_SIGMAS**2 + 2 * np.log(len(moves)))  # for the largest among so many
        beyond_chance = np.abs(moves) > sigmas * widest * np.sqrt(self._chance)
        return shifts, beyond_chance & (np.abs(shifts) > self.thresholds.max_shift)

    def _reasons_in_means(self, shifts: Array, is_moved: Array) -> list[str]:
        """Name a feature that has lost or gained its values, and the mean that moved most."""
        reasons, width = [], len(self.names)
        for feature in np.flatnonzero(self.reference.empty != self.current.empty)[:1]:
            change = "has no values" if self.current.empty[feature] else "now has values"
            reasons.append(f"{self.names[feature]} {change}")
        if is_moved.any():
            worst = int(np.argmax(np.where(is_moved, np.abs(shifts), 0.0)))
            name = self.names[worst] if worst < width else f"pc{worst - width + 1}"
            reasons.append(f"the mean of {name} moved by {shifts[worst]:+.3g} standard deviations")
        return reasons

    def _most_moved(self, shifts: Array) -> list[dict[str, object]]:
        """List the features whose mean and spread, taken together, changed most."""
        before = self._in_reference_scale(self.reference.column_spread)
        after = self._in_reference_scale(self.current.column_spread)
        spreads = np.divide(after, before, out=np.ones(len(after)), where=before > 0)
        change = np.hypot(shifts, np.log(np.maximum(spreads, _LEAST_SPREAD)))
        return [
            {"name": self.names[j], "shift": float(shifts[j]), "spread": float(spreads[j])}
            for j in np.argsort(-change)[:_FEATURES_LISTED]
        ]

    def _explained_now(self) -> Array:
        """Return the share of the current variance along the axes: least, likely and most."""
        axes, stretch = self._axes, self._stretch
        total = float(self.current.column_variance @ stretch**2)
        if total == 0:
            return np.zeros(3)
        if self.covariance is not None:
            return np.full(3, np.einsum("ij,ij", axes @ self.covariance, axes) / total)
        variances, cosines = self._current_axes
        known = float((cosines**2 @ variances).sum())
        # The rest of the axes lies among the directions that the current model discarded.
        outside = max(len(axes) - float((cosines**2).sum()), 0.0)
        discarded = max(total - float(variances.sum()), 0.0)
        usual = discarded / max(axes.shape[1] - len(variances), 1)
        largest = max(self.current.next_variance * float(stretch.max()) ** 2, usual)
        unknown = np.minimum(outside * np.array([0.0, usual, largest]), discarded)
        return np.asarray((known + unknown) / total)

    def _share_has_changed(self, before: float, *, least: float, most: float, tails: float) -> bool:
        """Tell whether every explained share between the bounds is too far from the reference's."""
        reference, threshold = self.reference, self.thresholds.max_change
        noise = _SIGMAS * _share_error(reference) * np.sqrt(self._chance * tails)
        # A model always explains less of new rows than of its own.
        optimism = replace(reference, n_samples=_independent_rows(reference)).optimism
        fell = before - most > max(threshold, noise + 2 * optimism)
        return bool(fell or least - before > max(threshold, noise))

    def _turns(self, tails: float) -> tuple[dict[int, float], str | None]:
        """Return the angles that can be judged, and words for the first that is too large."""
        judged, reason = {}, None
        for count, by_chance in _resolved_cuts(self.reference, self._chance * tails):
            if count > self._cosines.shape[1]:
                break
            judged[count] = float(_angles(self._cosines[:count, :count]).max())
            if reason is None and judged[count] > max(self.thresholds.max_angle, by_chance):
                what = "pc1" if count == 1 else f"the span of pc1 to pc{count}"
                reason = f"{what} turned by {judged[count]:.1f} degrees"
        return judged, reason


def _angles(cosines: Array) -> Array:
    """Return the principal angles in degrees, from the cosines between two sets of axes."""
    principal = np.linalg.svd(cosines, compute_uv=False) if cosines.size else np.zeros(0)
    return np.asarray(np.degrees(np.arccos(np.minimum(principal, 1.0))))


def _independent_rows(model: Model) -> float:
    """Return the number of draws behind a model. A heavy row is one draw, and a gap is none."""
    cells = model.n_rows * int(np.count_nonzero(~model.empty))
    return min(model.n_samples, model.n_rows) * (1 - model.cells_filled / cells)


def _share_error(model: Model) -> float:
    """Return the standard error of the explained share, times the root of the rows."""
    ratios = model.explained_variance_ratio
    share = ratios.sum()
    return float(np.sqrt(2 * ((1 - share) ** 2 * (ratios**2).sum() + share**2 * model.residual[1])))


def _resolved_cuts(model: Model, chance: float) -> list[tuple[int, float]]:
    """Return each j whose first j components are told from the rest, with the angle of chance."""
    ratios = model.explained_variance_ratio[model.explained_variance > 0]
    next_ratio = model.next_variance / (model.total_variance or 1.0)
    # Sampling mixes two axes by the product of their variances over the square of their gap.
    with np.errstate(divide="ignore", invalid="ignore"):
        with_kept = np.multiply.outer(ratios, ratios) / np.subtract.outer(ratios, ratios) ** 2
        with_discarded = ratios * model.residual[0] / (ratios - next_ratio) ** 2
    mixing = np.fmin(np.column_stack([np.triu(with_kept, 1), with_discarded]), _TIED)
    # For each cut, the sum over the pairs that have one component before it and one after it.
    from_column_on = np.cumsum(mixing[:, ::-1], axis=1)[:, ::-1]
    across_cut = np.cumsum(from_column_on, axis=0).diagonal(1)
    sines = _SIGMAS * np.sqrt(chance * across_cut)
    cuts = np.flatnonzero(sines < _MOST_SINE)[:_MOST_CUTS]
    return [(int(cut) + 1, float(np.degrees(np.arcsin(sines[cut])))) for cut in cuts]
