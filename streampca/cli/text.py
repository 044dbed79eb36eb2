"""Results as a person reads them. Each function turns what --json would print into lines."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

from streampca.cli.terminal import printable
from streampca.engine.resources import format_bytes
from streampca.errors import listed

Result = Mapping[str, Any]

# How many of each thing are listed, so that a result fits on a screen.
_MOST_COMPONENTS = 20
_MOST_NAMES = 30
_MOST_ANGLES = 20
_MOST_PARTITIONS = 3
_MOST_MOVED_FEATURES = 5


def model(result: Result) -> list[str]:
    """Describe a model: what it was fitted to, and a table of its variances."""
    return [
        f"{_count(result['n_samples'], 'row')}, {_count(result['n_features'], 'feature')}, "
        f"{_count(result['n_components'], 'component')} ({result['solver']} solver, "
        f"{_count(result['passes'], 'pass', 'passes')})",
        *_how_read(result),
        "",
        *_variances(result),
        "",
        _components_to_reach(result),
    ]


def inspection(result: Result) -> list[str]:
    """Describe a model with its id, features and options."""
    lines = [*model(result), "", f"Model id: {result['model_id']}"]
    if result["feature_names"]:
        lines.append(f"Features: {listed(result['feature_names'], _MOST_NAMES)}")
    settings = (
        f"{name}={listed(value) if isinstance(value, list) else value}"
        for name, value in {**result["options"], **result["reading"]}.items()
        if value is not None
    )
    return [*lines, f"Options: {', '.join(settings)}"]


def loadings(result: Result) -> list[str]:
    """Show a table of loadings, and say so if it is only a part of them."""
    found = result["loadings"]
    number = "{:.4g}" if found["kind"] == "regression" else "{:.4f}"  # the others are at most 1
    rows = [
        [name, *("-" if value is None else number.format(value) for value in values)]
        for name, values in zip(found["features"], found["values"], strict=True)
    ]
    lines = _table((found["kind"], *found["components"]), rows)
    components, features = result["n_components"], result["n_features"]
    if len(found["components"]) < components:
        lines.append(
            f"These are the first {len(found['components'])} of {components:,} components."
        )
    if len(rows) < features:
        lines.append(f"These are the {len(rows)} of {features:,} features that stand out in them.")
    if len(lines) > 1 + len(rows):
        lines.append("-o FILE writes all the loadings.")
    return lines


def accumulated(result: Result) -> list[str]:
    """Describe moments."""
    rows, features = _count(result["n_samples"], "row"), _count(result["n_features"], "feature")
    return [f"Moments of {rows} and {features}", *_how_read(result)]


def written(result: Result) -> list[str]:
    """Say what transform wrote."""
    rows, columns = _count(result["n_samples"], "row"), _count(len(result["columns"]), "column")
    return [*_incremental(result), f"Wrote {rows} and {columns} of results to {result['output']}"]


def wrote_file(result: Result) -> list[str]:
    """Say where the output is."""
    return [f"Wrote {result['output']}"]


def plan(result: Result) -> list[str]:
    """Describe what a dry run found."""
    known = result["n_samples"] is not None
    rows = _count(result["n_samples"], "row") if known else "an unknown number of rows"
    features = _count(result["n_features"], "feature")
    lines = [*_incremental(result), f"Input: {rows}, {features}, {format_bytes(result['bytes'])}"]
    if "solver" in result:
        lines.append(f"Solver: {result['solver']}")
        lines.append(f"Passes: {result['passes']}, or more if accuracy needs them")
    else:
        lines.append(f"Passes: {result['passes']}")
    if result.get("kept_in_memory") or result.get("kept_on_scratch"):
        lines.append(
            f"Kept between passes: {format_bytes(result['kept_in_memory'])} in memory, "
            f"{format_bytes(result['kept_on_scratch'])} on scratch disk"
        )
    return [
        *lines,
        f"Tasks: {result['tasks']:,}, {result['tasks_at_once']:,} at once in a process",
        f"Memory: {format_bytes(result['memory'])} of {format_bytes(result['memory_limit'])}",
    ]


def update_plan(result: Result) -> list[str]:
    """Say what an update would read."""
    return [f"{_partitions(result)}; {result['read']:,} to read", *_changed_partitions(result)]


def updated(result: Result) -> list[str]:
    """Say what an update read and which axes moved, and describe its model."""
    lines = [f"{_partitions(result)}; {result['read']:,} read", *_changed_partitions(result)]
    for axis in result["axes"]:
        if axis["change"] == "swapped":
            lines.append(f"pc{axis['component']} has swapped places: it was pc{axis['was']}")
        else:
            lines.append(f"pc{axis['component']} has rotated by {axis['degrees']:.0f} degrees")
    return lines + model(result)


def drift(result: Result) -> list[str]:
    """Give the verdict on drift, and the measures behind it."""
    angles = [f"{angle:.1f}" for angle in result["principal_angles"]]
    judged = [f"{count}: {angle:.1f}" for count, angle in result["judged_angles"].items()]
    judged_text = listed(judged, _MOST_ANGLES) if judged else "none (no clear gap)"
    rows = [
        (feature["name"], f"{feature['shift']:+.3f}", f"{feature['spread']:.3f}")
        for feature in result["features"][:_MOST_MOVED_FEATURES]
    ]
    return [
        f"Drift: {'; '.join(result['reasons'])}." if result["drifted"] else "No drift.",
        "",
        f"Largest shift of a mean: {result['mean_shift']:.3g} standard deviations",
        f"Variance explained by the reference: {result['explained_current']:.1%} "
        f"(of its own rows: {result['explained_reference']:.1%})",
        f"Principal angles in degrees: {listed(angles, _MOST_ANGLES)}",
        f"Judged, by number of leading components: {judged_text}",
        "",
        *_table(("feature", "mean shift", "spread ratio"), rows),
    ]


def _variances(result: Result) -> list[str]:
    """Tabulate the first components, those that reach the usual shares, and the last."""
    count, shares = result["n_components"], result["explained_variance_ratio"]
    cumulative = list(accumulate(shares))
    shown = {*range(1, _MOST_COMPONENTS + 1), *result["components_to_reach"].values(), count}
    header = ("component", "variance", "std dev", "share", "cumulative", "sampling error")
    rows = []
    for index, variance in enumerate(result["explained_variance"]):
        if index + 1 in shown:
            sizes = [f"{variance:.7g}", f"{variance**0.5:.8g}"]
            parts = [f"{shares[index]:.4%}", f"{cumulative[index]:.4%}"]
            rows.append(
                [f"pc{index + 1}", *sizes, *parts, f"{result['sampling_error'][index]:.3g}"]
            )
        elif index in shown:
            rows.append(["...", *[""] * (len(header) - 1)])
    lines = [line.rstrip() for line in _table(header, rows)]
    if not shown.issuperset(range(1, count)):
        lines.append(f"--json lists all {count:,} components.")
    return lines


def _components_to_reach(result: Result) -> str:
    """Say how many components reach each of the usual shares of the variance."""
    too_few = f"more than {result['n_components']:,}"
    counts = (
        f"{float(share):.0%}: {count or too_few}"
        for share, count in result["components_to_reach"].items()
    )
    return f"Components to reach {'; '.join(counts)}"


def _how_read(result: Result) -> list[str]:
    """Say which dimensions were taken as rows, and what was done about gaps."""
    lines = []
    if result.get("sample_dims"):
        lines.append(f"Dimensions taken as rows: {listed(result['sample_dims'])}")
    modelled = result.get("options", {}).get("missing") == "model"
    gaps = {
        "rows_dropped": "Rows with no observed cell" if modelled else "Rows dropped for a gap",
        "cells_filled": "Gaps modelled" if modelled else "Cells filled with their column's mean",
        "empty_features": "Features left out because they are missing in every row",
    }
    return lines + [f"{note}: {result[key]:,}" for key, note in gaps.items() if result[key]]


def _incremental(result: Result) -> list[str]:
    """Say what became of the partitions, if the result is that of an incremental transform."""
    if "partitions" not in result:
        return []
    lines = [_partitions(result), *_changed_partitions(result)]
    if result["waiting"]:
        lines.append(f"  waiting: {listed(result['waiting'], _MOST_PARTITIONS)}")
    return lines


def _changed_partitions(result: Result) -> list[str]:
    """Name the partitions that were added, replaced and removed."""
    changes = result["partitions"].items()
    return [f"  {change}: {listed(names, _MOST_PARTITIONS)}" for change, names in changes if names]


def _partitions(result: Result) -> str:
    """Count the partitions by what became of them."""
    counts = (f"{result[key]:,} {key}" for key in ("added", "replaced", "removed", "unchanged"))
    return f"Partitions: {', '.join(counts)}"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Line up the first column on the left, and the others on the right."""
    # Escapes are longer than what they stand for, so they come before the measuring.
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells
    ]


def _count(number: float, singular: str, plural: str | None = None) -> str:
    """Write a number with its noun."""
    if number == 1:
        return f"1 {singular}"
    return f"{number:,} {plural or singular + 's'}"
