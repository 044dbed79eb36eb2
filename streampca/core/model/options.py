"""What is asked of a fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from streampca.errors import InputError

MISSING = ("error", "drop", "mean", "model")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of a fit, checked. The solver's name is checked when one is selected."""

    n_components: int | float | str | None = None
    center: bool = True
    standardize: bool = False
    whiten: bool = False
    missing: str = "error"
    solver: str = "auto"
    clip: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_components", _checked_components(self.n_components))
        for name in ("center", "standardize", "whiten"):
            value = getattr(self, name)
            if not isinstance(value, bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {value!r}.")
            object.__setattr__(self, name, bool(value))
        check_choice("missing", self.missing, MISSING)
        if self.clip is not None:
            object.__setattr__(self, "clip", _checked_clip(self.clip, self.standardize))

    @property
    def count(self) -> int | None:
        """The number of components, where it is known before the data is seen."""
        return self.n_components if isinstance(self.n_components, int) else None

    def check_shape(self, samples: float | None, features: int) -> None:
        """Refuse what data of this shape cannot give. `samples` is None while unknown."""
        if samples == 0:
            raise InputError(
                "PCA needs at least 2 rows, but the input has n_samples=0. It is empty, or "
                "where (--where) leaves no rows."
            )
        if samples is not None and samples < 2:
            raise InputError(
                f"PCA needs at least 2 rows, but the input has n_samples={samples:.0f} that count. "
                "If it is a grid at one time, name the dimensions that are rows with sample_dims "
                "(--sample-dims)."
            )
        for name, most in (("n_features", features), ("n_samples", samples)):
            if self.count and most is not None and self.count > most:
                raise InputError(
                    f"n_components={self.count} (-k) is too large for data with {name}={most:.0f}. "
                    f"Ask for {most:.0f} or fewer."
                )
        if self.n_components == "mle" and samples is not None and samples < features:
            raise InputError(
                "n_components='mle' is only supported if n_samples >= n_features, but there are "
                f"{samples:,.0f} rows and {features:,} features. Give a count or a variance "
                "fraction."
            )


def check_choice(option: str, value: object, choices: Sequence[str]) -> None:
    """Refuse a value that is not one of the choices."""
    if value not in choices:
        listed = ", ".join(f'"{choice}"' for choice in choices)
        raise InputError(f"{option} must be one of {listed}, not {value!r}.")


def check_summable(missing: str, what: str) -> None:
    """Refuse missing="model" for `what`, which sees each row once and keeps only sums."""
    if missing == "model":
        raise InputError(
            f'{what} cannot be used with missing="model" (--missing model), which reads the rows '
            'many times. Give all the rows to fit, or use missing="mean" or "drop".'
        )


def _checked_clip(value: object, standardize: bool) -> float:
    """Return clip as a plain Python number, or refuse it."""
    if not isinstance(value, Real) or isinstance(value, bool) or not 0 < float(value) < np.inf:
        raise InputError(f"clip (--clip) must be a finite number above 0, not {value!r}.")
    if not standardize:
        raise InputError(
            "clip (--clip) caps standardised values, so it needs standardize=True (--standardize)."
        )
    return float(value)


def _checked_components(value: object) -> int | float | str | None:
    """Return n_components as a plain Python value, or refuse it."""
    if value is None or (isinstance(value, str) and value == "mle"):
        return value
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1:
        return int(value)
    if isinstance(value, Real) and 0 < float(value) < 1:
        return float(value)
    raise InputError(
        "n_components (-k) must be between 1 and min(n_samples, n_features), a variance fraction "
        f'between 0 and 1, or "mle", not {value!r}.'
    )
