"""Everything public says what it takes and gives, and its example runs."""

import doctest
import inspect

import pytest

import streampca

FUNCTIONS = {name: getattr(streampca, name) for name in ("drift", "load", "open", "update")}
CLASSES = {name: getattr(streampca, name) for name in ("PCA", "Moments")}
METHODS = {
    f"{cls.__name__}.{name}": method
    for cls in CLASSES.values()
    for name, method in inspect.getmembers(cls, inspect.isroutine)
    if not name.startswith("_") and method.__module__.startswith("streampca")
}
PUBLIC = FUNCTIONS | CLASSES | METHODS


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs(name):
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), {}, name, None, 0)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize("name", ["PCA", *FUNCTIONS, *METHODS])
def test_the_parameters_and_the_result_are_described(name):
    text, signature = inspect.getdoc(PUBLIC[name]), inspect.signature(PUBLIC[name])
    entries = [line.split(" : ")[0] for line in text.splitlines() if not line.startswith(" ")]
    described = {word for entry in entries for word in entry.split(", ")}
    assert set(signature.parameters) - {"self"} <= described
    assert signature.return_annotation in (None, "None") or "Returns" in described
