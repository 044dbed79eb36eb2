"""Keeping scikit-learn's `set_output` away from lazy results, which it would compute."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from streampca.data.options import Input
from streampca.formats.objects import is_frame
from streampca.formats.opening import is_in_memory
from streampca.jobs.project import open_for
from streampca.results.model import FittedModel
from streampca.upstream import without_set_output

Transformer = TypeVar("Transformer", bound=type)


def set_output_only_in_memory(transformer: Transformer) -> Transformer:
    """Make a class's `transform` and `fit_transform` obey `set_output` only for data in memory.

    scikit-learn wraps the two while the class is made, so this can go around them only afterwards.
    """
    for name in ("transform", "fit_transform"):
        setattr(transformer, name, _only_in_memory(getattr(transformer, name)))
    return transformer


def _only_in_memory(with_set_output: Callable[..., Any]) -> Callable[..., Any]:
    """Return a method that goes around `set_output` where the result is lazy or has columns."""
    plain = without_set_output(with_set_output)

    @wraps(plain)
    def method(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(X, np.ndarray):  # a few rows take less time than the questions below
            return with_set_output(self, X, *args, **kwargs)
        given = Input.of(X)
        data = given.data
        if given.reading.given("keep"):  # the result is a frame already, with further columns
            return plain(self, X, *args, **kwargs)
        chosen = with_set_output if is_in_memory(data) else plain
        result = chosen(self, X, *args, **kwargs)
        if hasattr(result, "iloc") and hasattr(data, "iloc") and is_frame(data):
            # scikit-learn cannot see the index inside streampca.open.
            filtered = given.reading.filters
            result.index = _filtered_index(self.model_, given, result) if filtered else data.index
        return result

    return method


def _filtered_index(fitted: FittedModel, given: Input, scores: Any) -> Any:
    """Return the index of the rows that `where` leaves of a pandas frame."""
    # A frame's source carries the index if it is asked to keep columns, even none.
    source = open_for(fitted, replace(given, reading=replace(given.reading, keep=())))
    return source.labels.attach(scores.to_numpy(), fitted.score_names, None).index
