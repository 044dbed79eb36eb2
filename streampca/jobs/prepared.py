"""What mapping rows needs of a model, worked out once. It takes longer than a small batch does."""

from functools import cache, cached_property, lru_cache, partial
from weakref import WeakKeyDictionary

from streampca.core.linalg.blas import one_blas_thread
from streampca.core.model.fields import Field
from streampca.core.model.projection import Projection, Reconstruction
from streampca.core.row_statistics import registry
from streampca.core.row_statistics.statistic import RowStatistic
from streampca.results.model import FittedModel

# The matrices are a few times the size of the components. Those of a larger model are not kept.
_MOST_KEPT_CELLS = 1 << 22
# Pairs of a statistic and a false-alarm rate. A program uses few, unless it sweeps the rate.
_MOST_KEPT_STATISTICS = 8


class Prepared:
    """A model's functions of rows and the names of their results, each made when first used."""

    def __init__(self, fitted: FittedModel) -> None:
        model, options = fitted.model, fitted.options
        self.schema, self.reading = fitted.schema, fitted.reading
        self.rebuilt_schema = fitted.rebuilt_schema
        self.missing = options.missing
        self.matrix_cells = model.components.size
        self.score_names = tuple(fitted.score_names)
        self.score_fields = tuple(Field(name=name) for name in self.score_names)
        # These two take the dtype of the results.
        self.projection = cache(
            partial(Projection.of_model, model, options.missing, options.whiten)
        )
        self.reconstruction = cache(partial(Reconstruction.of_model, model, options.whiten))
        self._statistic = lru_cache(_MOST_KEPT_STATISTICS)(
            lambda prepare, alpha: prepare(model, options, alpha)
        )

    @cached_property
    def feature_fields(self) -> tuple[Field, ...]:
        """A field for each feature: its name, or x0, x1 and so on."""
        names = self.schema.names or (f"x{index}" for index in range(self.schema.width))
        return tuple(Field(name=name) for name in names)

    def statistic(self, name: str, alpha: float) -> RowStatistic:
        """Return a registered statistic, with any limits at the false-alarm rate `alpha`."""
        with one_blas_thread():  # a limit takes small products, which threads only delay
            statistic: RowStatistic = self._statistic(registry.find(name), float(alpha))
        return statistic


# Kept beside the models and not in them, so that using one changes nothing that is pickled.
_kept: WeakKeyDictionary[FittedModel, Prepared] = WeakKeyDictionary()


def prepared_for(fitted: FittedModel) -> Prepared:
    """Return what has been worked out for this model so far."""
    prepared = _kept.get(fitted)
    if prepared is None:
        prepared = Prepared(fitted)
        if prepared.matrix_cells <= _MOST_KEPT_CELLS:
            _kept[fitted] = prepared
    return prepared
