"""Frames for systems that cannot draw themselves."""

import io
import math
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageDraw

from nuqups.problem.episode import Episode
from nuqups.problem.space import Space

WIDTH, HEIGHT = 480, 320
INK, BODY, GOAL = "#444444", "#1f77b4", "#2ca02c"
MAX_TRACES = 8


class _Canvas:
    """Draws in metres, at twice the size for smooth edges."""

    def __init__(self, half_width: float, middle: float) -> None:
        self.image = Image.new("RGB", (2 * WIDTH, 2 * HEIGHT), "white")
        self.draw, self.zoom, self.middle = ImageDraw.Draw(self.image), WIDTH / half_width, middle

    def pixel(self, point: Sequence[float]) -> tuple[float, float]:
        return WIDTH + self.zoom * point[0], HEIGHT - self.zoom * (point[1] - self.middle)

    def line(self, points: Sequence[Sequence[float]], colour: str, width: int) -> None:
        self.draw.line([self.pixel(point) for point in points], colour, width, joint="curve")

    def dot(self, point: Sequence[float], colour: str, radius: int) -> None:
        x, y = self.pixel(point)
        self.draw.ellipse([x - radius, y - radius, x + radius, y + radius], colour)

    def frame(self) -> Image.Image:
        return self.image.reduce(2)


def hill(states: np.ndarray, target: float) -> Iterator[Image.Image]:
    def ground(x: float, lift: float = 0.0) -> tuple[float, float]:
        return x, lift + (x * x + x if x < 0 else x / math.sqrt(1 + 5 * x * x))

    for position in states[:, 0]:
        canvas = _Canvas(half_width=1.6, middle=0.4)
        canvas.line([ground(x) for x in np.linspace(-1.6, 1.6, 80)], INK, 4)
        canvas.line([ground(target), ground(target, 0.3)], GOAL, 6)
        canvas.dot(ground(position, 0.06), BODY, 18)
        yield canvas.frame()


def cart(states: np.ndarray, rods: Sequence[float]) -> Iterator[Image.Image]:
    """States are the cart's place and speed, then each rod's angle from upright and its speed."""
    half_width = max(1.7 * sum(rods), np.abs(states[:, 0]).max() + sum(rods))
    for state in states:
        canvas, joints = _Canvas(half_width, middle=0.0), [(state[0], 0.0)]
        for length, angle in zip(rods, state[2::2], strict=True):
            x, y = joints[-1]
            joints.append((x - length * math.sin(angle), y + length * math.cos(angle)))
        canvas.line([(-half_width, 0), (half_width, 0)], INK, 3)
        canvas.dot((0, sum(rods)), GOAL, 10)
        canvas.line([(state[0] - 0.12, 0), (state[0] + 0.12, 0)], INK, 36)
        canvas.line(joints, BODY, 10)
        yield canvas.frame()


def traces(space: Space, episode: Episode, steps: np.ndarray) -> Iterator[Image.Image]:
    """The observations and actions, drawn once and uncovered step by step."""
    from matplotlib.figure import Figure

    assert episode.observations is not None and episode.actions is not None
    curves = [*zip(space.observations, episode.observations.T, strict=True)][:MAX_TRACES]
    curves += [*zip(space.actions, episode.actions.T, strict=True)][:2]
    figure = Figure(figsize=(6, 0.6 + 0.9 * len(curves)), dpi=80, layout="constrained")
    plots = figure.subplots(len(curves), sharex=True)
    for plot, (name, values) in zip(plots, curves, strict=True):
        plot.plot(values, color=BODY)
        plot.set_ylabel(name, parse_math=False)
    plots[-1].set_xlabel("step")
    figure.savefig(buffer := io.BytesIO(), format="png")
    whole = Image.open(buffer).convert("RGB")
    for step in steps:
        frame = whole.copy()
        for plot in plots:
            now, box = plot.transData.transform((step, 0))[0], plot.bbox
            corners = [now + 1, whole.height - box.y1 + 2, box.x1 - 1, whole.height - box.y0 - 2]
            ImageDraw.Draw(frame).rectangle([min(corners[0], corners[2]), *corners[1:]], "white")
        yield frame
