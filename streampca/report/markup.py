"""A model as HTML. Every piece of text goes through `escape` here."""

from collections.abc import Iterable, Sequence
from html import escape

import numpy as np

from streampca.results.model import FittedModel


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    return f"<table><thead>{line('th', header)}</thead><tbody>{body}</tbody></table>"


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def overview(fitted: FittedModel, most_rows: int) -> str:
    model, options, label = fitted.model, fitted.options, fitted.schema.label
    ratios, summary = model.explained_variance_ratio, fitted.summary()
    facts = [
        f"{summary['n_samples']:,} rows",
        f"{fitted.schema.width:,} features",
        f"k = {len(ratios):,}, holding {ratios.sum():.1%} of the variance",
        *["standardised"] * options.standardize,
        *["not centred"] * (not options.center),
        *["whitened"] * options.whiten,
        *[f"{model.rows_dropped:,} rows dropped"] * bool(model.rows_dropped),
        *[f"{model.cells_filled:,} cells filled"] * bool(model.cells_filled),
    ]
    rows = (
        (
            f"pc{at + 1}",
            f"{model.explained_variance[at]:.6g}",
            f"{ratios[at]:.2%}",
            f"{ratios[: at + 1].sum():.2%}",
            ", ".join(f"{label(j)} ({axis[j]:+.2f})" for j in np.argsort(-np.abs(axis))[:3]),
        )
        for at, axis in enumerate(model.components[:most_rows])
    )
    html = paragraph(" · ".join(facts))
    html += table(("component", "variance", "share", "cumulative", "largest loadings"), rows)
    return html + (
        paragraph(f"… and {len(ratios) - most_rows:,} more") if len(ratios) > most_rows else ""
    )
