"""The margins of a run's policy, on the run's model."""

from pathlib import Path

from nuqups.analysis.margins import Margins
from nuqups.problem.setpoints import Command
from nuqups.runs.journal import Journal
from nuqups.runs.models import load_model
from nuqups.runs.stored import stored_controller


def margins(run_dir: str | Path, setpoint: Command = None, episode: int | None = None) -> Margins:
    """The stability margins of a run's policy, for small signals on the run's model.

    Args:
        run_dir: The folder of a model-based run.
        setpoint: By name, or a number for a lone one; by default the task's own.
        episode: The policy and the model after this episode; by default the last.

    Returns:
        `gain`, the lowest and the highest factor on the actions' effect; `phase` in degrees;
        `delay` in steps; and the peak `sensitivity`. Several actions are changed all at once.

    Example:
        >>> low, high = nuqups.margins("runs/oven", {"temp": 50}).gain
    """
    controller = stored_controller(Journal(run_dir), episode)
    if setpoint is not None:
        controller = controller.with_setpoint(controller.setpoints.values(setpoint))
    return load_model(run_dir, episode).loop(controller)[1].margins()
