"""What a PCA has learned, and the attributes that show it."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from operator import attrgetter
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.exceptions import NotFittedError

from streampca.api.arguments import checked_input, options_of, resources_of
from streampca.core.model.model import Model
from streampca.core.model.options import Options
from streampca.data.options import Input
from streampca.errors import InputError, StreamPCAError
from streampca.jobs.partial_fit import RunningSums
from streampca.results.model import FittedModel
from streampca.results.moments import whole_if_possible

# Each model under another `whiten` and `missing`, kept so that it is prepared for new rows once.
_variants: WeakKeyDictionary[FittedModel, dict[tuple[bool, str], FittedModel]] = WeakKeyDictionary()


class _NotSolvable(InputError, NotFittedError):
    """The batches so far cannot give the model that was asked for."""


def _attribute(read: Callable[[Model], Any] | str, doc: str) -> Any:
    """Return a property that is read from the model, so that partial_fit need not solve."""
    getter = attrgetter(read) if isinstance(read, str) else read
    return property(lambda self: getter(self._as_fitted().model), doc=doc)


class FittedState:
    """The part of `PCA` that holds its model, and the sums from which partial_fit goes on.

    The model is reached in three steps, each built on the one before. `_learned` is the last fit,
    or the sums if batches have come since. `_as_fitted` solves those sums. `model_` then applies
    a `whiten` or `missing` that was changed afterwards.

    Reading never assigns to the estimator, and a fit assigns all of its state in one step. With
    the lock inside the sums, that lets threads share it.
    """

    # The two parameters that act on new rows, and so may be changed after the fit.
    whiten: bool
    missing: str

    _model: FittedModel | None = None  # from fit, load or update; out of date once batches come
    _sums: RunningSums | None = None
    _options_at_fit: Options

    components_ = _attribute("components", "The axes, one a row, by falling variance.")
    explained_variance_ = _attribute("explained_variance", "Along each axis, over n - 1.")
    explained_variance_ratio_ = _attribute("explained_variance_ratio", "Shares of the total.")
    singular_values_ = _attribute("singular_values", "Those of the centred, scaled data.")
    mean_ = _attribute("mean", "What is subtracted from a row: zero when center=False.")
    scale_ = _attribute("scale", "What the centred columns are divided by.")
    noise_variance_ = _attribute("noise_variance", "The mean of the discarded variances.")
    n_components_ = _attribute(lambda model: len(model.components), "How many axes were kept.")
    solver_ = _attribute("solver", "The solver that was used.")
    n_passes_ = _attribute("passes", "How often the data was read.")
    n_rows_dropped_ = _attribute("rows_dropped", 'The rows that missing="drop" left out.')
    n_cells_filled_ = _attribute("cells_filled", 'The gaps that missing="mean" or "model" filled.')
    empty_features_ = _attribute("empty", "Marks the features that are missing in every row.")
    _n_features_out = n_components_  # scikit-learn's name for it

    @property
    def model_(self) -> FittedModel:
        """The model as it is now, in one immutable object that later batches do not change.

        Assigning a model makes this estimator fitted with it.
        """
        fitted = self._as_fitted()
        # Moments bring their own `missing`, which holds until the parameter says otherwise.
        untouched = self.missing == self._options_at_fit.missing == "error"
        missing = fitted.options.missing if untouched else self.missing
        if (self.whiten, missing) == (fitted.options.whiten, fitted.options.missing):
            return fitted
        _refuse_mixed_settings(fitted.options, options_of(self))
        variants = _variants.setdefault(fitted, {})
        if (self.whiten, missing) not in variants:
            variant = fitted.for_new_rows(whiten=self.whiten, missing=missing)
            variants[self.whiten, missing] = variant
        return variants[self.whiten, missing]

    @model_.setter
    def model_(self, fitted: FittedModel) -> None:
        self._start_from(fitted, None, options_of(self))

    @property
    def n_samples_seen_(self) -> float:
        """The number of rows, or the total of their weights."""
        learned = self._learned()
        if isinstance(learned, RunningSums):
            return learned.moments().count
        return whole_if_possible(learned.model.n_samples)

    n_samples_ = n_samples_seen_  # as scikit-learn's PCA calls it

    @property
    def n_features_in_(self) -> int:
        """The number of features."""
        return self._learned().schema.width

    @property
    def feature_names_in_(self) -> Any:
        """The names of the features. There is no such attribute if they had none."""
        names = self._learned().schema.names
        if names is None:
            raise AttributeError("The fitted data had no feature names.")
        return np.array(names, dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return self._model is not None or self._sums is not None

    def __copy__(self) -> Self:
        """Return an estimator that later batches and settings do not tie to this one."""
        twin = object.__new__(type(self))
        vars(twin).update({name: copy(value) for name, value in vars(self).copy().items()})
        return twin

    def _checked(self, X: Any) -> Input:
        """Return new rows as the jobs take them, after scikit-learn's checks on their features."""
        learned = self._learned()
        return checked_input(self, X, learned.schema, learned.reading)

    def _start_from(self, fitted: FittedModel, sums: RunningSums | None, options: Options) -> None:
        """Forget all earlier rows, and hold this model."""
        vars(self).update(_model=fitted, _sums=sums, _options_at_fit=options)

    def _start_from_batch(self, sums: RunningSums, options: Options) -> None:
        """Hold the sums of a first batch, or add them to those of a thread that was quicker."""
        self._options_at_fit = options
        held = vars(self).setdefault("_sums", sums)
        if held is not sums:
            held.add_moments(sums.moments())

    def _learned(self) -> FittedModel | RunningSums:
        """Return the sums if batches have come since the last fit, and else its model."""
        state = vars(self).copy()
        sums: RunningSums | None = state.get("_sums")
        fitted: FittedModel | None = state.get("_model")
        if sums is not None and sums.batches:
            return sums
        if fitted is None:
            raise NotFittedError("This PCA instance is not fitted yet. Call fit or partial_fit.")
        return fitted

    def _as_fitted(self) -> FittedModel:
        """Return the model of all the rows so far, with the parameters that they came under."""
        learned = self._learned()
        if isinstance(learned, FittedModel):
            return learned
        try:
            return self._solve(learned)
        except InputError as error:
            raise _NotSolvable(str(error)) from None

    def _solve(self, sums: RunningSums) -> FittedModel:
        """Solve the sums as was asked, or if that is refused, as the parameters now ask.

        The remedy for a refusal is often another parameter, such as fewer components.
        """
        asked, resources = self._options_at_fit, resources_of(self)
        try:
            return sums.solved(asked, resources)
        except StreamPCAError:
            now = replace(options_of(self), missing=asked.missing)
            if now == asked:
                raise
        return sums.solved(now, resources)


def _refuse_mixed_settings(fitted: Options, now: Options) -> None:
    """Refuse to apply a new `whiten` or `missing` if other new parameters would be left out."""
    for name in ("n_components", "center", "standardize", "clip"):
        if getattr(now, name) != getattr(fitted, name):
            raise InputError(
                f"{name} is now {getattr(now, name)!r}, but the model was fitted with "
                f"{getattr(fitted, name)!r}. A new whiten or missing acts at once, so the result "
                f"would mix old and new settings. Call fit again, or set {name} back."
            )
