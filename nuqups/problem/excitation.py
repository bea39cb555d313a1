"""Whether actions vary richly enough to show a plant's dynamics."""

import numpy as np

LEAST_CYCLES = 3  # fewer may as well be a ramp or a step
LEFT_OVER = 0.01  # of an action's variance: with less beside a sine, it is that sine
MOST_ROWS = 4096


def is_one_sine(actions: np.ndarray) -> bool:
    """Whether all of (T, F) actions that change are sines of one frequency."""
    values = actions[:MOST_ROWS, np.ptp(actions, axis=0) > 0]
    if not values.size:
        return False
    values, padded = values - values.mean(0), 64 * len(values)
    frequency = np.abs(np.fft.rfft(values[:, 0], padded)).argmax() / padded
    phases = 2 * np.pi * frequency * np.arange(len(values))
    design = np.column_stack([np.sin(phases), np.cos(phases), np.ones(len(values))])
    left = values - design @ np.linalg.lstsq(design, values)[0]
    sines = (left.var(0) < LEFT_OVER * values.var(0)).all()
    return bool(sines and frequency * len(values) >= LEAST_CYCLES)
