"""What the displays share: the figure, the colours, and how numbers are written."""

from typing import Any, Self

from .._annotations import Axes
from .._data.arrays import Floats

MUTED, ACCENT = "#9db4c8", "#d1495b"
#: More lines than this cannot be told apart.
MOST_LINES = 8
#: Okabe and Ito's colours, less those near the ensemble's.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#56b4e9", "#cc79a7", "#555555", "#b8a800", "#7b5ea7")


class Display:
    """After `plot`, `ax_` and `figure_` hold the axes and the figure."""

    def plot(self, ax: Axes | None = None) -> Self:
        """Draws the display.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw; by default a new figure.

        Returns
        -------
        self
        """
        if ax is None:
            try:
                import matplotlib.pyplot as plt
            except ImportError as error:
                raise ImportError("plots need matplotlib: install mixcobra's plot extra") from error
            ax = plt.subplots(layout="constrained")[1]
        self.ax_, self.figure_ = ax, ax.figure
        self._draw(ax)
        return self

    def _draw(self, ax: Axes) -> None:
        raise NotImplementedError


def draw_bars(ax: Axes, names: list[Any], lengths: Floats, colours: Any, notes: list[str]) -> None:
    # Users' labels may hold dollar signs, which matplotlib would otherwise read as formulas.
    bars = ax.barh(range(len(names)), lengths, color=colours)
    ax.set_yticks(range(len(names)), [str(name) for name in names], parse_math=False)
    ax.bar_label(bars, notes, padding=3, parse_math=False)
    ax.margins(x=0.2)
    ax.yaxis.set_inverted(True)
    ax.spines[["top", "right"]].set_visible(False)


def draw_legend(ax: Axes, artists: list[Any]) -> None:
    """Beside the axes, with each label as plain text, even if it starts with an underscore."""
    labels = [str(artist.get_label()) for artist in artists]
    legend = ax.legend(artists, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)


def number(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
