"""An env's rendering: a strip chart of the episode so far."""

import time
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg

from nncontrol.core.interface import Interface
from nncontrol.reports.page import COLOURS, REFERENCE_STYLE, grid, legend, literal

VISIBLE_STEPS = 1000


class Viewer:
    def __init__(self, title: str, interface: Interface, *, window: bool) -> None:
        figure = None
        if window:
            import matplotlib.pyplot as plt

            figure = plt.figure()
        self.figure, axes = grid(2, 1, figure=figure)
        self.window, self.axes, self.dt, self._drawn_at = window, axes[:, 0], interface.dt, -np.inf
        if not window:
            FigureCanvasAgg(self.figure).figure.set_dpi(80)
        elif self.figure.canvas.required_interactive_framework:
            self.figure.show()
        top, bottom = self.axes

        def lines(axis: Any, count: int, **style: Any) -> list[Any]:
            return [axis.plot([], [], **{**style, "color": COLOURS[j % len(COLOURS)]})[0] for j in range(count)]

        self.lines = {
            "output": lines(top, len(interface.outputs)),
            "reference": lines(top, len(interface.outputs), **REFERENCE_STYLE),
            "input": lines(bottom, len(interface.inputs), drawstyle="steps-pre"),
        }
        for axis, channels, label in ((top, interface.outputs, title), (bottom, interface.inputs, "input")):
            margin = 0.1 * channels.half_span.max()
            axis.set(ylim=(channels.low.min() - margin, channels.high.max() + margin), ylabel=literal(label))
        bottom.set_xlabel("time (s)")
        named = dict(zip(interface.outputs.names, self.lines["output"], strict=True))
        legend(self.figure, {**named, "reference": self.lines["reference"][0]})

    def draw(self, history: list[dict[str, Any]], *, last: bool) -> Any:
        """An RGB array, or None for a window. A window skips frames rather than slow the run."""
        if self.window and not last and time.monotonic() - self._drawn_at < 0.04:
            return None
        recent = history[-VISIBLE_STEPS:]
        times = [info["time"] for info in recent]
        for key, lines in self.lines.items():
            for line, values in zip(lines, np.transpose([info[key] for info in recent]), strict=True):
                line.set_data(times, values)
        self.axes[0].set_xlim(times[0], max(times[-1], times[0] + 100 * self.dt))
        canvas: Any = self.figure.canvas
        canvas.draw()
        if not self.window:
            return np.asarray(canvas.buffer_rgba())[..., :3].copy()
        canvas.flush_events()
        self._drawn_at = time.monotonic()
        return None

    def close(self) -> None:
        if self.window:
            import matplotlib.pyplot as plt

            plt.close(self.figure)
