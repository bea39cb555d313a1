"""`model=gp`: Gaussian processes for the changes of state, with any kernel and prior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from gpytorch.kernels import Kernel
from gpytorch.priors import UniformPrior

from nuqups.errors import InputError, require
from nuqups.models.base import Model, Trajectory
from nuqups.models.choice import Choice
from nuqups.models.exact_gp import KernelForEach
from nuqups.models.fit import fit_dynamics, input_count
from nuqups.models.learned import LearnedDynamics
from nuqups.models.prior import NextState, NominalModel
from nuqups.models.structures import Fits, load_dynamics
from nuqups.models.transitions import Transitions
from nuqups.problem.task import Task
from nuqups.problem.user_code import tried


@dataclass(frozen=True)
class GPModel(Model):
    """One Gaussian process for the change of each state.

    Where the task declares `positions`, `memory` or `delay`, its mean is linear in a window of the
    past.

    Args:
        kernel: Any GPyTorch kernel without a batch shape; by default SE with a lengthscale for
            each input. Each output fits a copy, with an output scale. Its inputs are standardised:
            the states with each angle's sine in its place, the cosines, the actions, and the
            squares of declared angular velocities.
        prior: A nominal model `prior(state, action) -> next state` on float64 tensors (B, D) and
            (B, F). The GPs learn what it gets wrong. A module's parameters are fitted too, on a
            copy.

    Example:
        >>> model = nuqups.GPModel(kernel=gpytorch.kernels.MaternKernel(nu=2.5, ard_num_dims=3))
        >>> nuqups.train(task="mountain_car", model=model)
    """

    kernel: Kernel | None = None
    prior: NextState | None = None

    def __post_init__(self) -> None:
        kernel, prior = self.kernel, self.prior
        require(isinstance(kernel, Kernel | None), f"kernel is no GPyTorch kernel: {kernel!r}")
        require(prior is None or callable(prior), f"prior is no function or module: {prior!r}")

    def fit(self, task: Task, episodes: Sequence[Trajectory]) -> LearnedDynamics:
        if task.needs_memory:
            fits = Fits(task, episodes)
            return fits.calibrated(replace(Choice(fits).polynomials()[0], with_gp=True))
        data = Transitions.of(task.space, episodes).holding(task)
        return fit_dynamics(task, data, self.kernel, self._prior(task, data.states.device))

    def load(self, task: Task, state: dict[str, Any], device: torch.device) -> LearnedDynamics:
        if (prior := self._prior(task, device)) is None:
            return load_dynamics(task, state, device, self.kernel)
        prior = replace(prior, parameters={n: p.to(device) for n, p in state["prior"].items()})
        return LearnedDynamics.from_state_dict(task.space, state, device, self.kernel, prior)

    def _prior(self, task: Task, device: torch.device) -> NominalModel | None:
        return None if self.prior is None else NominalModel.of(task.space, self.prior, device)

    def check(self, task: Task) -> None:
        """A fault in the user's code must show now, not after an episode on the rig."""
        require(
            not task.needs_memory or (self.kernel is None and self.prior is None),
            "a kernel or prior of your own takes the present state alone, so it cannot go with "
            "task.positions, task.memory or task.delay",
        )
        if self.kernel is not None:
            _try_kernel(self.kernel, input_count(task))
        if (prior := self._prior(task, torch.device("cpu"))) is not None:
            _try_prior(prior, task)


def _try_kernel(kernel: Kernel, inputs: int) -> None:
    wanted = f"the kernel must take {inputs} inputs on this task, and have no batch_shape"
    require(not kernel.batch_shape, f"{wanted}: each output gets its own copy")
    for name, module, prior, _, _ in kernel.named_priors():
        if isinstance(prior, UniformPrior):
            own = f"raw_{name.rpartition('.')[2].removesuffix('_prior')}"
            bounds = module.constraint_for_parameter_name(own)
            low, high = prior.low.max(), prior.high.min()
            require(
                bounds and low <= bounds.lower_bound.min() and bounds.upper_bound.max() <= high,
                f"the kernel's {name} is a UniformPrior, which keeps no fit inside its range: give "
                f"{own[4:]}_constraint=gpytorch.constraints.Interval({low:g}, {high:g}) instead",
            )
    points = torch.linspace(-1, 1, 3 * inputs, dtype=torch.float64).view(3, inputs)
    try:
        shape = KernelForEach(kernel, 1).to(points).forward(points, points[:2]).shape
    except (RuntimeError, IndexError, ValueError) as error:
        raise InputError(f"{wanted}, but {type(kernel).__name__} raised: {error}") from error
    require(shape == (1, 3, 2), f"{wanted}, and give one value for each pair of points")


def _try_prior(prior: NominalModel, task: Task) -> None:
    space, (start, _) = task.space, task.objective()
    state = torch.tensor([start.mean] * 7, dtype=torch.float64, requires_grad=True)
    action = torch.tensor([space.action_centre] * 7, dtype=torch.float64)
    wanted = f"the prior must map float64 torch states (B, {len(space.states)}) and actions "
    wanted += f"(B, {len(space.actions)}) to the next states"
    following = tried(prior.next_state, state, action, tuple(state.shape), wanted)
    require(following.isfinite().all(), f"{wanted}; at the start it gave a NaN or an infinity")
