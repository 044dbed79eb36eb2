"""What all the pictures share. Names are users' text, so they are never read as mathtext."""

from typing import Any

from streampca.results.model import FittedModel

BLUE, LIGHT_BLUE, ORANGE = "#2b6cb0", "#9cc0e6", "#c2410c"
BLACK, GREY, PALE = "#222222", "#555555", "#bbbbbb"
USUAL_SIZE = (5.6, 4.4)  # inches; the text of a wider picture is too small to read on a phone
_BLANK = "#dddddd"  # where a map has no values; white would be taken for zero
_LONGEST_NAME = 28  # a longer one would squeeze the picture


def short(name: str) -> str:
    """Return a name on one line, cut to a length that suits a picture."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def component_label(fitted: FittedModel, component: int) -> str:
    """Return a component's name with its share of the variance."""
    return f"pc{component} ({fitted.model.explained_variance_ratio[component - 1]:.1%})"


def label_axes(ax: Any, x: str, y: str) -> None:
    """Name both axes, and leave the frame open at the top and the right."""
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)


def caption(ax: Any, text: str) -> None:
    """Put a remark above the picture's right corner."""
    ax.set_title(text, fontsize="small", color=GREY, loc="right", parse_math=False)


def colour_bar(ax: Any, drawn: Any, label: str) -> Any:
    """Put a colour bar beside the picture, as tall as it is."""
    bar = ax.figure.colorbar(drawn, cax=ax.inset_axes((1.03, 0, 0.035, 1)))
    bar.set_label(label, parse_math=False)
    bar.solids.set_alpha(1)
    return bar


def diverging(ax: Any, reach: float) -> dict[str, Any]:
    """Prepare axes for a map, and return the keywords of a colour scale that is even about 0."""
    ax.set_facecolor(_BLANK)
    ax.spines[:].set_visible(True)
    ax.ticklabel_format(useOffset=False, style="plain")
    ax.locator_params(nbins=6, steps=[1, 2, 5, 10])
    return {"cmap": "RdBu_r", "vmin": -(reach or 1.0), "vmax": reach or 1.0}
