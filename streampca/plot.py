"""Pictures of a fitted PCA. Each takes Matplotlib axes, or makes some, and returns them.

Components count from 1, as in pc1. Those that show rows read X once, in bounded memory.
"""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from streampca.api.arguments import as_input, checked_input, resources_of
from streampca.api.estimator import PCA
from streampca.core.row_statistics.statistic import DEFAULT_ALPHA
from streampca.errors import InputError
from streampca.formats.objects import is_frame
from streampca.fs.failures import extra
from streampca.jobs.sample import DEFAULT_SIZE
from streampca.report.survey import Surveyor

with extra("plot", "streampca.plot"):
    from streampca.report import components as of_components
    from streampca.report import rows as of_rows

__all__ = ["biplot", "loadings", "outliers", "scores", "scree"]


def scree(pca: PCA, *, ax: Any = None) -> Any:
    """Draw each component's share of the variance, with its sampling error, and the running total.

    The error bars follow North's rule, and hold for independent rows. Components whose bars
    overlap may be any mixture of each other.

    Parameters
    ----------
    pca : PCA
        A fitted estimator.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from streampca import PCA, plot
    >>> X = np.random.default_rng(0).normal(size=(100, 4))
    >>> plot.scree(PCA(3).fit(X)).get_ylabel()
    'share of the variance'
    """
    fitted = pca.model_
    return of_components.scree(_axes(ax), fitted)


def loadings(
    pca: PCA, component: int = 1, *, kind: str = "weight", top: int = 20, ax: Any = None
) -> Any:
    """Draw one component: as a map, as a line along a coordinate, or as bars.

    Features on a grid make a map with north up, in a panel for each variable. Those along one
    numeric coordinate, such as wavelengths, make a line. Any others make bars.

    Parameters
    ----------
    pca : PCA
        A fitted estimator.
    component : int, default=1
        The component, counting from 1.
    kind : {"weight", "correlation", "regression", "contribution"}, default="weight"
        Which loadings, as in `PCA.loadings`. "regression" is in the data's own units.
    top : int, default=20
        The most bars to draw, for the features with the largest loadings.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on. Several panels share their room, and these are the first.

    Examples
    --------
    >>> import numpy as np
    >>> from streampca import PCA, plot
    >>> X = np.random.default_rng(0).normal(size=(100, 4))
    >>> len(plot.loadings(PCA(2).fit(X), 2, top=3).patches)
    3
    """
    picture = of_components.loadings(pca.model_, component, kind=kind, top=top)
    return picture.draw(_axes(ax, picture.size))


def scores(
    pca: PCA,
    X: Any,
    components: Sequence[int] | int = (1, 2),
    *,
    color: Any = None,
    max_points: int = DEFAULT_SIZE,
    ax: Any = None,
) -> Any:
    """Draw the scores of rows taken evenly from all of X. Up to 60 rows with labels are named.

    Parameters
    ----------
    pca : PCA
        A fitted estimator.
    X : data of shape (n_samples, n_features)
        The rows.
    components : pair of int, or int, default=(1, 2)
        The components, counting from 1. A single one is drawn along the rows: as an image of all
        the pixels of a raster, and else as a series, against the rows' time if they have one.
    color : str or array of shape (n_samples,), optional
        What to colour the points by: the name of a column, partition key, field of `obs`,
        coordinate or feature, or a label for each row. Categories get a legend, and numbers and
        dates a colour bar. Whole numbers with at most ten values are categories.
    max_points : int, default=5000
        The most rows to draw.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from streampca import PCA, plot
    >>> X = np.random.default_rng(0).normal(size=(100, 4))
    >>> ax = plot.scores(PCA(2).fit(X), X, color=["wild", "bred"] * 50)
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['bred', 'wild']
    """
    fitted, resources = pca.model_, resources_of(pca)
    if not isinstance(components, Integral):
        pair = _checked_pair(pca, components)
        survey = _opened(pca, X, color=color).read(pair, resources, size=max_points)
        return of_rows.scores(_axes(ax), fitted, survey, pair)
    number = int(components)
    fitted.check_components([number])
    surveyor = _opened(pca, X, color=color)
    if surveyor.is_raster and color is not None:
        raise InputError("color does not apply to the image of a raster. Give two components.")
    survey = surveyor.read([number], resources, size=max_points, images=True)
    if "image" in survey.sample.planes:
        return of_rows.image(_axes(ax), fitted, survey, number, layer=0)
    return of_rows.series(_axes(ax), fitted, survey, number)


def biplot(
    pca: PCA,
    X: Any,
    components: Sequence[int] = (1, 2),
    *,
    top: int = 8,
    color: Any = None,
    max_points: int = DEFAULT_SIZE,
    ax: Any = None,
) -> Any:
    """Draw the scores, with an arrow for each of the features that they show best.

    Parameters
    ----------
    pca : PCA
        A fitted estimator.
    X : data of shape (n_samples, n_features)
        The rows.
    components : pair of int, default=(1, 2)
        The components, counting from 1.
    top : int, default=8
        How many features get an arrow.
    color : str or array of shape (n_samples,), optional
        What to colour the points by: the name of a column, partition key, field of `obs`,
        coordinate or feature, or a label for each row. Categories get a legend, and numbers and
        dates a colour bar. Whole numbers with at most ten values are categories.
    max_points : int, default=5000
        The most rows to draw.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from streampca import PCA, plot
    >>> X = np.random.default_rng(0).normal(size=(100, 4))
    >>> plot.biplot(PCA(2).fit(X), X, color=X[:, 0]).get_title("right")
    '100 rows'
    """
    pair = _checked_pair(pca, components)
    survey = _opened(pca, X, color=color).read(pair, resources_of(pca), size=max_points)
    return of_rows.biplot(_axes(ax), pca.model_, survey, pair, top=top)


def outliers(
    pca: PCA,
    X: Any,
    *,
    alpha: float = DEFAULT_ALPHA,
    max_points: int = DEFAULT_SIZE,
    ax: Any = None,
) -> Any:
    """Draw T² against Q for all the rows, with the limits, and name the ten worst.

    Parameters
    ----------
    pca : PCA
        A fitted estimator.
    X : data of shape (n_samples, n_features)
        The rows.
    alpha : float, default=0.01
        The false-alarm rate of each limit.
    max_points : int, default=5000
        The most rows to draw as points. More are counted in small cells, which are shaded.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from streampca import PCA, plot
    >>> X = np.random.default_rng(0).normal(size=(100, 4))
    >>> pca = PCA(2).fit(X)
    >>> X[7] *= 20
    >>> plot.outliers(pca, X).texts[0].get_text()
    'row 7'
    """
    survey = _opened(pca, X, alpha=alpha).read((), resources_of(pca), size=max_points)
    return of_rows.outliers(_axes(ax), survey)


def _opened(pca: PCA, X: Any, *, color: Any = None, alpha: float | None = None) -> Surveyor:
    """Open X with its labels. A frame may hold the column to colour by beside its features."""
    fitted = pca.model_
    if not (is_frame(X) and isinstance(color, str)):
        checked_input(pca, X, fitted.schema, fitted.reading)  # its result may have lost the labels
    return Surveyor.open(fitted, as_input(X), color=color, alpha=alpha)


def _checked_pair(pca: PCA, components: Any) -> Sequence[int]:
    """Return the numbers of two components that the model has."""
    if not isinstance(components, Sequence) or len(components) != 2:
        raise InputError(f"components must be two numbers, such as (1, 2), not {components!r}.")
    pca.model_.check_components(components)
    return components


def _axes(ax: Any, size: tuple[float, float] | None = None) -> Any:
    """Return the user's axes, or those of a new figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=size, layout="constrained")[1]
