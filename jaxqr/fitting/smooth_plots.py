"""Each smooth with its band."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from jaxqr.fitting.plots import MOST_PANELS, _figure, _text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_MARKS = 1000  # rows that are marked under a curve or on a surface


class Drawn(NamedTuple):
    """One smooth."""

    name: str
    curve: pd.DataFrame  # as from `Fit.curve`
    freedom: pd.Series  # at each level
    places: list[np.ndarray]  # of its rows, in each variable


def figure(smooths: Sequence[Drawn], note: str) -> "Figure":
    """A panel for each curve, which holds all the levels, and one for each surface at each level."""
    panels = [(one, tau) for one in smooths for tau in ([None] if len(one.places) == 1 else one.freedom.index)]
    if len(panels) > MOST_PANELS:
        raise ValueError(f"the smooths would fill {len(panels)} panels: choose at most {MOST_PANELS} with terms=")
    across = min(len(panels), 2 if len(panels) == 4 else 3)
    down = -(-len(panels) // across)
    made = _figure(4 * across + 1.2, 3 * down + 0.5)
    for number, (one, tau) in enumerate(panels, 1):
        axes, marks = made.add_subplot(down, across, number), [x[:: len(x) // MOST_MARKS + 1] for x in one.places]
        if tau is None:
            _curves(axes, one, marks[0])
        else:
            _surface(axes, one, tau, marks)
    if lines := [axes for axes, (_, tau) in zip(made.axes, panels, strict=False) if tau is None]:
        made.legend(*lines[0].get_legend_handles_labels(), loc="outside right center", frameon=False, fontsize="small")
    surfaces = "; on a surface, dashes mark their half-width" * any(tau for _, tau in panels)
    made.suptitle(_text(note + surfaces), fontsize="small")
    return made


def _curves(axes: "Axes", one: Drawn, marks: np.ndarray) -> None:
    from matplotlib import colormaps

    for tau in one.freedom.index[::-1]:
        part, colour = one.curve.loc[tau], colormaps["viridis"](0.85 * tau)
        axes.plot(part.index, part["estimate"], color=colour, label=f"τ = {tau:g}")
        axes.fill_between(part.index, part["lower"], part["upper"], color=colour, alpha=0.15, lw=0)
    axes.plot(marks, 0 * marks, "|", color="0.3", alpha=0.3, transform=axes.get_xaxis_transform())
    span = " to ".join(dict.fromkeys(f"{value:.1f}" for value in (one.freedom.min(), one.freedom.max())))
    axes.set(title=_text(f"{one.name}, edf {span}"), xlabel=_text(one.curve.index.names[1]))


def _surface(axes: "Axes", one: Drawn, tau: float, marks: list[np.ndarray]) -> None:
    part = one.curve.loc[tau]
    heights, widths = part["estimate"].unstack(0), (part["upper"] - part["lower"]).unstack(0) / 2
    steps = np.linspace(one.curve["estimate"].min(), one.curve["estimate"].max(), 21)
    shown = axes.contourf(heights.columns, heights.index, heights, steps, cmap="viridis")
    axes.figure.colorbar(shown, ax=axes, format="%.3g")
    dashes = axes.contour(heights.columns, heights.index, widths, 3, colors="white", linestyles="--", linewidths=0.8)
    axes.clabel(dashes, fmt="±%.2g", fontsize="x-small")
    axes.scatter(marks[0], marks[1], s=2, color="black", alpha=0.3, lw=0)
    title, (x, z) = f"{one.name} at τ = {tau:g}, edf {one.freedom[tau]:.1f}", map(_text, part.index.names)
    axes.set(title=_text(title), xlabel=x, ylabel=z)
