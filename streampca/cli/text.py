"""Results as a person reads them. Each function turns what --json would print into lines."""

from collections.abc import Mapping, Sequence
from typing import Any

from streampca.cli.terminal import printable
from streampca.engine.resources import format_bytes
from streampca.errors import listed

Result = Mapping[str, Any]

# How many of each thing are listed, so that a result fits on a screen.
_MOST_COMPONENTS = 50
_MOST_NAMES = 30
_MOST_ANGLES = 20
_MOST_MOVED_FEATURES = 5


def model(result: Result, most_components: int | None = _MOST_COMPONENTS) -> list[str]:
    """Describe a model: what it was fitted to, and a table of its variances."""
    rows, cumulative = [], 0.0
    for index, variance in enumerate(result["explained_variance"][:most_components]):
        share = result["explained_variance_ratio"][index]
        cumulative += share
        sizes = [f"{variance:.7g}", f"{variance**0.5:.8g}"]
        rows.append([f"pc{index + 1}", *sizes, f"{share:.4%}", f"{cumulative:.4%}"])
    lines = [
        f"{_count(result['n_samples'], 'row')}, {_count(result['n_features'], 'feature')}, "
        f"{_count(result['n_components'], 'component')} ({result['solver']} solver, "
        f"{_count(result['passes'], 'pass', 'passes')})",
        *_how_read(result),
        "",
        *_table(("component", "variance", "std dev", "share", "cumulative"), rows),
    ]
    if len(rows) < result["n_components"]:
        lines.append(f"... and {result['n_components'] - len(rows):,} more; see streampca inspect")
    return lines


def inspection(result: Result) -> list[str]:
    """Describe a model in full, with its features and options."""
    lines = [*model(result, None), ""]
    if result["feature_names"]:
        lines.append(f"Features: {listed(result['feature_names'], _MOST_NAMES)}")
    settings = (
        f"{name}={listed(value) if isinstance(value, list) else value}"
        for name, value in {**result["options"], **result["reading"]}.items()
    )
    return [*lines, f"Options: {', '.join(settings)}"]


def accumulated(result: Result) -> list[str]:
    """Describe moments."""
    rows, features = _count(result["n_samples"], "row"), _count(result["n_features"], "feature")
    return [f"Moments of {rows} and {features}", *_how_read(result)]


def written(result: Result) -> list[str]:
    """Say what transform wrote."""
    rows, columns = _count(result["n_samples"], "row"), _count(len(result["columns"]), "column")
    return [f"Wrote {rows} and {columns} to {result['output']}"]


def reported(result: Result) -> list[str]:
    """Say where the report is."""
    return [f"Wrote {result['output']}"]


def plan(result: Result) -> list[str]:
    """Describe what a dry run found."""
    known = result["n_samples"] is not None
    rows = _count(result["n_samples"], "row") if known else "an unknown number of rows"
    features = _count(result["n_features"], "feature")
    lines = [f"Input: {rows}, {features}, {format_bytes(result['bytes'])}"]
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
    return [f"{_partitions(result)}; {result['read']:,} to read"]


def updated(result: Result) -> list[str]:
    """Say what an update read and which axes moved, and describe its model."""
    lines = [f"{_partitions(result)}; {result['read']:,} read"]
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


def _partitions(result: Result) -> str:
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
    if number == 1:
        return f"1 {singular}"
    return f"{number:,} {plural or singular + 's'}"
