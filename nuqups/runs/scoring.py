"""What the task's own reward pays for recorded steps, and a mark by which to know them again."""

import hashlib

import numpy as np
import torch

from nuqups.problem.task import Task


def task_return(task: Task, observations: np.ndarray, actions: np.ndarray) -> float:
    return float(task_rewards(task, observations, actions).sum())


@torch.no_grad()
def task_rewards(task: Task, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """By the task's own reward, from actions and the observations that they led to."""
    assert task.reward is not None
    states = torch.tensor(task.space.state(observations), device="cpu")
    return task.reward(states, torch.tensor(actions, device="cpu")).numpy()


def digest(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join((array + 0.0).tobytes() for array in arrays)).hexdigest()
