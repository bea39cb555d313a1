"""An episode as an animated picture, made without a screen."""

import io
import math
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from PIL import Image

from nuqups.agents.base import Trial
from nuqups.errors import InputError
from nuqups.plots import scenes
from nuqups.policies.controller import Controller
from nuqups.problem.episode import Episode
from nuqups.problem.task import Task
from nuqups.runs.folder import write_atomically
from nuqups.runs.rollout import rollout
from nuqups_envs.cart_pole import CartPole
from nuqups_envs.double_pendulum import CartDoublePendulum
from nuqups_envs.mountain_car import MountainCar

MAX_FRAMES, FRAME_SECONDS = 250, 0.05


@contextmanager
def headless() -> Iterator[None]:
    """Choose renderers that need no screen, unless the user has chosen."""
    wanted = {
        "SDL_VIDEODRIVER": "dummy",
        "SDL_AUDIODRIVER": "dummy",
        "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    }
    wanted |= {"MUJOCO_GL": "egl"} if sys.platform == "linux" else {}
    added = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


class _Camera(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gymnasium.Env, stride: int) -> None:
        super().__init__(env)
        self.stride, self.count = stride, 0
        self.frames: list[Image.Image] = []
        inner: Any = env.unwrapped
        inner.render_mode = "rgb_array"
        if hasattr(inner, "mujoco_renderer"):  # in software, these make it 25 times slower
            inner.model.vis.quality.shadowsize = inner.model.vis.quality.offsamples = 0
            inner.model.mat_reflectance[:] = 0
            inner.mujoco_renderer.width = inner.mujoco_renderer.height = 280

    def _shoot(self) -> None:
        if self.count % self.stride == 0:
            self.frames.append(Image.fromarray(np.asarray(self.env.render())))
        self.count += 1

    def reset(self, **options: Any) -> Any:
        result = self.env.reset(**options)
        try:
            self._shoot()
        except Exception as error:
            raise InputError(
                f"the environment cannot draw itself ({type(error).__name__}: {error}). MuJoCo "
                "needs EGL (on Debian, the packages libegl1 and libgl1-mesa-dri), or MUJOCO_GL"
            ) from error
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._shoot()
        return result


def film(out: Path, env: gymnasium.Env, task: Task, controller: Controller, seed: int) -> None:
    """Run one test episode, in the environment's own pictures where it has any."""
    rate = env.metadata.get("render_fps") or 1 / FRAME_SECONDS
    seconds = getattr(env.unwrapped, "dt", None) or 1 / rate
    if "rgb_array" not in (env.metadata.get("render_modes") or ()):
        episode = rollout(env, task, Trial(controller), seed)
        replay(out, task, episode, env.unwrapped, seconds * task.action_repeat)
        return
    camera = _Camera(env, math.ceil(task.horizon * task.action_repeat / MAX_FRAMES))
    rollout(camera, task, Trial(controller), seed)
    _save(out, camera.frames, seconds * camera.stride)


def replay(
    out: Path,
    task: Task,
    episode: Episode,
    system: gymnasium.Env | None = None,
    seconds: float = FRAME_SECONDS,
) -> None:
    states = episode.observations
    if states is None:
        raise InputError("there is nothing to film: no environment, and no states were kept")
    stride = math.ceil(len(states) / MAX_FRAMES)
    if isinstance(system, CartPole | CartDoublePendulum):
        frames = scenes.cart(states[::stride], [system.length] * (states.shape[1] // 2 - 1))
    elif isinstance(system, MountainCar):
        frames = scenes.hill(states[::stride], (task.target or {}).get("position", 0.0))
    else:
        frames = scenes.traces(task.space, episode, np.arange(0, len(states), stride))
    _save(out, frames, seconds * stride)


def _save(out: Path, frames: Iterable[Image.Image], seconds: float) -> None:
    first, *rest = frames
    buffer, duration = io.BytesIO(), round(1000 * min(max(seconds, 0.02), 0.5))
    first.save(buffer, out.suffix[1:], save_all=True, append_images=rest, duration=duration, loop=0)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, buffer.getvalue())
