"""Figures, axes, colours and text for the plots. Nothing here uses pyplot, so none of its state changes."""

import io
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxqr.fitting import naming
from jaxqr.fitting.naming import Labels as Labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#1f6fb2", "#d9661f", "0.45"
SERIES = BLUE, ORANGE, "#009e73", "#cc79a7", "#56b4e9", "#e6ab02", "#7b4fa3", "0.2"  # apart for the colour-blind too
MARKERS = "osD^vPX*"  # and in print
PANEL = 3.2, 2.5  # inches


def figure(width: float, height: float) -> "Figure":
    """An empty one, in inches."""
    from matplotlib.figure import Figure

    made = Figure((width, height), layout="constrained")

    def png() -> bytes:
        made.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()

    vars(made)["_repr_png_"] = png  # notebooks show it even if pyplot was never imported
    return made


def panels(
    count: int, ax: Any = None, size: tuple[float, float] = PANEL, note: str = "", sharey: bool = False
) -> tuple["Figure", list["Axes"]]:
    """The user's axes `ax`, as they are, or a new figure with a grid of them and a `note` above."""
    from matplotlib.axes import Axes

    if ax is not None:
        given = list(np.ravel(ax))
        if not all(isinstance(one, Axes) for one in given):
            raise TypeError(f"ax must be matplotlib axes, or a list of them, not {type(ax).__name__}")
        if len(given) < count:
            raise ValueError(f"this plot has {count} panels, but ax holds {len(given)}: give more, or choose fewer")
        return given[0].figure.figure, given[:count]
    across = min(count, 2 if count == 4 else 3 if count <= 9 else 4)
    down = -(-count // across)
    made = figure(max(size[0] * across, 5), max(size[1] * down, 3) + 0.3)
    grid = made.subplots(down, across, squeeze=False, sharey=sharey).ravel()
    for number, axes in enumerate(grid):
        axes.spines[["top", "right"]].set_visible(False)
        if number >= count:
            axes.remove()
            grid[number - across].tick_params(labelbottom=True)
    if note:
        made.suptitle(text(note), fontsize="small", color=GREY, wrap=True)
    return made, list(grid[:count])


def level_colours(levels: np.ndarray) -> list[Any]:
    """From dark to light, so that the order survives in grey."""
    from matplotlib import colormaps

    return list(colormaps["viridis"](np.linspace(0.05, 0.8, len(levels))))


def few_levels(levels: np.ndarray, most: int) -> np.ndarray:
    """The numbers of at most so many levels, with the first and the last."""
    return np.unique(np.linspace(0, len(levels) - 1, most).round().astype(int))


def text(name: object, labels: Labels = None) -> str:
    """A name, or the user's label for it, such that matplotlib prints it as it is."""
    return naming.term(str(name), labels).replace("$", r"\$")
