"""What the task's own reward pays for recorded steps, and a mark by which to know them again."""

import hashlib

import numpy as np
import torch

from nuqups.problem.task import Task
from nuqups.problem.windowed import commanded_rewards


def task_return(task: Task, observations: np.ndarray, actions: np.ndarray) -> float:
    return float(task_rewards(task, observations, actions).sum())


@torch.no_grad()
def task_rewards(
    task: Task, observations: np.ndarray, actions: np.ndarray, setpoints: np.ndarray | None = None
) -> np.ndarray:
    """By the task's own reward, from actions and the observations that they led to."""
    states = torch.tensor(task.space.state(observations), device="cpu")
    return commanded_rewards(task, states, torch.tensor(actions, device="cpu"), setpoints).numpy()


def digest(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join((array + 0.0).tobytes() for array in arrays)).hexdigest()
