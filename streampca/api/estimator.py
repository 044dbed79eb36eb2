"""PCA as a scikit-learn transformer. The only module that imports scikit-learn."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import wraps
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from streampca.api.moments import as_input
from streampca.core.model.options import Options
from streampca.data.options import Input
from streampca.engine.resources import Resources
from streampca.errors import InputError
from streampca.formats.opening import is_frame, is_in_memory, is_stream
from streampca.fs.locations import Location, PathLike
from streampca.jobs import project
from streampca.jobs.fit import fit
from streampca.jobs.partial_fit import Stream
from streampca.jobs.write import Request, write
from streampca.report import markup
from streampca.results.model import FittedModel
from streampca.results.moments import Accumulated, whole_if_possible
from streampca.store.model import read_model, save_model
from streampca.upstream import without_set_output


class _NotSolvable(InputError, NotFittedError):
    """The batches so far cannot give the model that was asked for."""


def _of_model(read: Callable[[Any], Any], doc: str) -> Any:
    """An attribute that is worked out when asked for, so that partial_fit need not solve."""
    return property(lambda self: read(self._fitted().model), doc=doc)


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Exact principal component analysis, for data of any size.

    X may be a path, URL or glob, an array, a table, an iterable of batches, `Moments`, or what
    `streampca.open` returns.

    Parameters
    ----------
    n_components : int, float, "mle" or None
        A count, a fraction of the variance, Minka's choice, or all.
    center : bool
        Subtract each column's mean.
    standardize : bool
        Divide each column by its standard deviation. A constant column keeps scale 1.
    whiten : bool
        Give the scores unit variance.
    missing : {"error", "drop", "mean"}
        Refuse a NaN, drop its row, or fill in its column's mean.
    solver : {"auto", "covariance", "gram", "iterative"}
        All keep the accuracy promise. "auto" takes the fastest that fits in memory.
    memory_limit : str, int or None
        Working memory for each process, such as "512MB". By default half of what there is.
    n_jobs : int or None
        Local threads; all cores by default. An active distributed.Client is used instead.
    checkpoint : path, URL or None
        A folder from which the same fit or write continues after an interruption.
    progress : bool or None
        By default a bar appears in a terminal or notebook after a second.
    """

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        center: bool = True,
        standardize: bool = False,
        whiten: bool = False,
        missing: str = "error",
        solver: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
        checkpoint: PathLike | None = None,
        progress: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.center = center
        self.standardize = standardize
        self.whiten = whiten
        self.missing = missing
        self.solver = solver
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs
        self.checkpoint = checkpoint
        self.progress = progress

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to X. Weights are frequencies: weight 3 equals the row three times."""
        self._stream = Stream.of(
            *fit(as_input(X), self._options(), self._resources(), sample_weight)
        )
        self._missing_at_fit = self.missing
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of any size. The model is solved when it is next used."""
        stream = getattr(self, "_stream", None)
        given = self._checked(X) if stream else as_input(X)
        options, resources = self._options(), self._resources()
        self._stream = Stream.extended(stream, given, options, resources, sample_weight)
        self._missing_at_fit = self.missing
        return self

    def transform(self, X: Any) -> Any:
        """The scores: in memory for data in memory, and lazy for data that is on disk or lazy."""
        return project.transform(self._fitted(), self._checked(X), self._resources())

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        data = as_input(X).data
        if is_stream(data) or isinstance(data, Accumulated):
            raise InputError(
                "fit_transform reads X twice, which this input does not allow. Call fit, then "
                "call transform with the rows again."
            )
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def inverse_transform(self, X: Any) -> Any:
        """Rows rebuilt from their scores. A `preprocess` is not undone."""
        return project.inverse_transform(self._fitted(), as_input(X), self._resources())

    def score_samples(self, X: Any) -> Any:
        """The log-likelihood of each row under probabilistic PCA."""
        return project.log_likelihood(self._fitted(), self._checked(X), self._resources())

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood of the rows that can be scored."""
        return project.mean_log_likelihood(self._fitted(), self._checked(X), self._resources())

    def outlier_scores(self, X: Any, alpha: float = 0.01) -> project.Outliers:
        """Hotelling's T² and the residual Q of each row, with limits at false-alarm rate alpha."""
        return project.outliers(self._fitted(), self._checked(X), self._resources(), alpha)

    def write_scores(
        self,
        X: Any,
        path: PathLike,
        *,
        overwrite: bool = False,
        outliers: bool = False,
        alpha: float = 0.01,
        verbatim: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Stream the scores to .zarr, .npy, .parquet or .csv, all or nothing.

        `outliers` adds t2, q and outlier. `verbatim` leaves text in a CSV file unescaped.
        `storage_options` is for the output, and defaults to the input's.
        """
        fitted, given = self._fitted(), self._checked(X)
        target = Location.of(path, storage_options or given.reading.storage_options)
        request = Request(outliers=outliers, alpha=alpha, overwrite=overwrite, verbatim=verbatim)
        write(fitted, given, target, request, self._resources())

    def component_maps(self) -> Any:
        """The components as an xarray DataArray on the fitted grid, with NaN on land."""
        return project.component_maps(self._fitted())

    def save(self, path: PathLike, *, storage_options: Mapping[str, Any] | None = None) -> None:
        """Write the model as one .npz file, all or nothing. It replaces an earlier model only."""
        save_model(self._fitted(), Location.of(path, storage_options))

    components_ = _of_model(lambda m: m.components, "The axes, one a row, by falling variance.")
    explained_variance_ = _of_model(lambda m: m.explained_variance, "With the divisor n - 1.")
    explained_variance_ratio_ = _of_model(lambda m: m.explained_variance_ratio, "Of the total.")
    singular_values_ = _of_model(lambda m: m.singular_values, "Of the centred, scaled data.")
    mean_ = _of_model(lambda m: m.mean, "What is subtracted: zero when center=False.")
    scale_ = _of_model(lambda m: m.scale, "What the centred columns are divided by.")
    noise_variance_ = _of_model(lambda m: m.noise_variance, "The mean discarded variance.")
    n_components_ = _of_model(lambda m: len(m.components), "How many components were kept.")
    solver_ = _of_model(lambda m: m.solver, "The solver that was used.")
    n_passes_ = _of_model(lambda m: m.passes, "How often the data was read.")
    n_rows_dropped_ = _of_model(lambda m: m.rows_dropped, 'Under missing="drop".')
    n_cells_filled_ = _of_model(lambda m: m.cells_filled, 'Under missing="mean".')
    empty_features_ = _of_model(lambda m: m.empty, "Marks the features missing in every row.")
    _n_features_out = n_components_

    @property
    def n_samples_seen_(self) -> float:
        return whole_if_possible(self._state().count)

    @property
    def n_features_in_(self) -> int:
        return self._state().schema.width

    @property
    def feature_names_in_(self) -> Any:
        if (names := self._state().schema.names) is None:
            raise AttributeError("The fitted data had no feature names.")
        return np.array(names, dtype=object)

    def _repr_html_(self) -> str:
        heading = markup.paragraph(repr(self))
        try:
            return heading + markup.overview(self._fitted(), 10)
        except NotFittedError:
            return heading + markup.paragraph("Not fitted yet.")

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_stream")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "error"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _options(self) -> Options:
        return Options(
            self.n_components, self.center, self.standardize, self.whiten, self.missing, self.solver
        )

    def _resources(self) -> Resources:
        return Resources(self.memory_limit, self.n_jobs, self.checkpoint, self.progress)

    def _state(self) -> Stream:
        if not hasattr(self, "_stream"):
            raise NotFittedError("This PCA instance is not fitted yet. Call fit or partial_fit.")
        return self._stream

    def _fitted(self) -> FittedModel:
        try:
            fitted = self._state().solved()
        except InputError as error:
            raise _NotSolvable(str(error)) from None
        # These two act on new rows, so they may be changed after the fit.
        # Moments bring their own `missing`, which holds until the parameter is changed.
        changed = self.missing != getattr(self, "_missing_at_fit", fitted.options.missing)
        missing = self.missing if changed or self.missing != "error" else fitted.options.missing
        if (self.whiten, missing) == (fitted.options.whiten, fitted.options.missing):
            return fitted
        return replace(fitted, options=replace(fitted.options, whiten=self.whiten, missing=missing))

    def _checked(self, X: Any) -> Input:
        """scikit-learn's rules on names and width, for the inputs that scikit-learn takes."""
        schema, reading = self._state().schema, self._state().reading
        plain = is_frame(X) or isinstance(X, np.ndarray) or hasattr(X, "tocsr")
        as_fitted = not (schema.subset or reading.columns or reading.exclude or reading.preprocess)
        checkable = plain and as_fitted and len(X.shape) == 2
        if checkable and (is_frame(X) or schema.names or X.shape[1] != schema.width):
            try:
                validate_data(self, X, reset=False, skip_check_array=True)
            except ValueError as error:
                raise InputError(str(error)) from None
        return as_input(X)


def _lazy_stays_lazy(method: Any) -> Any:
    """scikit-learn's set_output wrapper would compute a lazy result to put it in a frame."""

    @wraps(without_set_output(method))
    def choose(self: PCA, X: Any, *args: Any, **kwargs: Any) -> Any:
        data = as_input(X).data
        result = (method if is_in_memory(data) else without_set_output(method))(
            self, X, *args, **kwargs
        )
        if is_frame(data) and hasattr(data, "iloc") and hasattr(result, "iloc"):
            result.index = data.index  # which it cannot see inside streampca.open
        return result

    return choose


for _name in ("transform", "fit_transform"):
    setattr(PCA, _name, _lazy_stays_lazy(getattr(PCA, _name)))


def load(path: PathLike, *, storage_options: Mapping[str, Any] | None = None) -> PCA:
    """A model written by `PCA.save` or by the command line."""
    fitted = read_model(Location.of(path, storage_options))
    pca = PCA(**asdict(fitted.options))
    pca._stream = Stream.of(fitted, None)
    return pca
