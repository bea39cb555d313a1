"""Fitting GPs to the changes of state, or to what a prior gets wrong of them."""

import math
from dataclasses import replace

from gpytorch.kernels import Kernel
from torch import Tensor

from nuqups.models.bayesian_prior import BayesianPrior
from nuqups.models.exact_gp import GaussianProcess
from nuqups.models.integration import integrator
from nuqups.models.learned import LearnedDynamics, PriorDynamics, raw_inputs
from nuqups.models.noise import Spectrum, tamed
from nuqups.models.predictor import freeze
from nuqups.models.prior import Prior
from nuqups.models.transitions import MAX_CENTRES, Transitions
from nuqups.problem.arrays import eye
from nuqups.problem.space import embedded_spread
from nuqups.problem.task import Task
from nuqups.problem.window import Window

NEGLIGIBLE = 0.01  # of a position's change: an error so small counts as noise
MAX_NOISE = 0.3  # of the targets' variance, for a position to keep a GP of its own
# Shares of the changes' variance, and of the sensor's: GPs have nothing to learn from less.
SLIGHT, SLIGHT_BESIDE_SENSOR = 0.02**2, 0.2
SLIGHT_ROWS = 40  # enough for the hyperparameters of GPs that give only a variance
MAX_SENSOR_SHARE = 0.9  # of the noise; the rest also stands in for what the model gets wrong


def input_count(task: Task) -> int:
    """How many inputs the kernel has."""
    space = task.space
    spins = sum(space.is_angle[space.index(position)] for position in task.velocities)
    return len(space.states) + sum(space.is_angle) + len(space.actions) + spins


def fit_dynamics(
    task: Task,
    data: Transitions,
    kernel: Kernel | None = None,
    prior: Prior | None = None,
    window: Window | None = None,
    with_gp: bool = True,
) -> LearnedDynamics:
    """With a window, `data` holds windows for its states.

    Without `with_gp`, the GPs on a learned prior give only a variance.
    """
    space, size = window.space if window else task.space, data.changes.shape[1]
    velocity_of = {space.index(p): space.index(v) for p, v in task.velocities.items()}
    whole = eye(len(space.states), data.states)
    identity, midway = whole[:size, :size], whole.clone()
    steps: dict[int, float] = {}
    for position, velocity in velocity_of.items():
        (step, blend, *_), _, _ = integrator(data, position, velocity, data.states[:, :0])
        steps[position] = step.item()
        midway[velocity, position] = min(blend, step - blend).clamp_min(0)  # 0 for Euler steps
    spins = whole[:, [v for p, v in velocity_of.items() if space.is_angle[p]]]

    # Scales and hyperparameters come from a bounded sample; the posterior uses every row.
    rows = data.representative(space)
    raw = raw_inputs(space, data.states @ midway, data.actions, spins)
    shift, scale = raw[rows].mean(0), embedded_spread(raw[rows], space.is_angle)
    inputs = (raw - shift) / scale
    if prior is not None:
        prior = prior.fitted(data.select(rows), inputs[rows], kernel)
        data = replace(data, changes=prior.residuals(data))
    alone, slight = None, False
    whole_changes: list[int] = []  # moving states that a learned prior leaves to the GPs
    if isinstance(prior, BayesianPrior):
        # A GP would take the sensor's errors for dynamics, wherever a controller fed them back.
        alone, residuals = _alone(prior, data)
        # A whole change is as quick as the action that drives it, which is no sensor's error.
        whole_changes = [index for index in prior.left_out if data.changes[:, index].any()]
        residuals[:, whole_changes] = data.changes[:, whole_changes]
        data, slight = replace(data, changes=residuals), not (with_gp or whole_changes)
        # All outputs together cost no more than one with the most rows would.
        most = SLIGHT_ROWS if slight else MAX_CENTRES / math.sqrt(size - len(velocity_of))
        rows = rows[:: math.ceil(len(rows) / most)]

    # changes = states @ (carry - I) + inputs @ linear + offset + surprises @ blending
    carry, blending = whole[:, :size].clone(), identity.clone()
    linear, offset = raw.new_zeros(raw.shape[1], size), raw.new_zeros(size)
    surprises, noise = data.changes.clone(), raw.new_zeros(size)
    for position, velocity in velocity_of.items():
        weights, surprises[:, position], noise[position] = integrator(
            data, position, velocity, inputs, None if prior is None else steps[position]
        )
        carry[velocity, position], blending[velocity, position] = weights[:2]
        offset[position], linear[:, position] = weights[2], weights[3:]

    magnitude = surprises[rows].square().mean(0).sqrt()
    worthwhile = magnitude > NEGLIGIBLE * data.changes[rows].square().mean(0).sqrt()
    modelled = worthwhile.nonzero().squeeze(-1).tolist() or [0]
    targets = surprises[:, modelled] / magnitude[modelled].clamp_min(1e-100)
    gp = freeze(GaussianProcess(inputs[rows], targets[rows], kernel).fit(), inputs, targets)
    # What the integration rule misses is often just sensor noise; then a GP would only cost time.
    useful = [k for k, i in enumerate(modelled) if i not in velocity_of or gp.noise[k] < MAX_NOISE]
    useful = useful or [0]
    gp, modelled = gp.select(useful), [modelled[k] for k in useful]
    units = magnitude[modelled].unsqueeze(-1) * identity[modelled]
    mixing, residuals = units @ blending, surprises - gp.mean(inputs) @ units
    noise[modelled] = gp.noise * magnitude[modelled].square()

    process_variance, sensor_sd = _split(noise, residuals)
    if alone is not None:
        by_prior = [index for index in range(size) if index not in whole_changes]
        process_variance[by_prior] = (noise + _least_noise(alone.sensor_sd))[by_prior]
        sensor_sd[by_prior] = alone.sensor_sd[by_prior]
    dynamics = LearnedDynamics(
        space,
        midway,
        spins,
        shift,
        scale,
        gp,
        carry,
        linear,
        mixing,
        offset,
        process_variance,
        sensor_sd,
        prior,
        window,
        unexplained=None if alone is None else alone.process_variance,
    )
    return dynamics.without_gp_mean() if slight else dynamics


def prior_alone(prior: BayesianPrior, data: Transitions) -> PriorDynamics:
    return _alone(prior, replace(data, changes=prior.residuals(data)))[0]


def leaves_only_noise(prior: BayesianPrior, data: Transitions) -> bool:
    alone, left = _alone(prior, replace(data, changes=prior.residuals(data)))
    usual, sensor = data.changes.square().mean(0), alone.sensor_sd.square()
    slight = left.square().mean(0) <= (SLIGHT * usual).maximum(SLIGHT_BESIDE_SENSOR * sensor)
    return bool(slight.all()) and not data.changes[:, prior.left_out].any()


def _alone(prior: BayesianPrior, residuals: Transitions) -> tuple[PriorDynamics, Tensor]:
    """The prior with all its residuals as noise, and those residuals without the sensor's part."""
    spectrum = Spectrum(residuals.runs, prior.noise_order, residuals.states.device)
    cleaned, sensor_variance = spectrum.without_sensor(tamed(residuals.changes))
    sensor_sd = sensor_variance.sqrt()
    variance = cleaned.square().mean(0) + _least_noise(sensor_sd)
    return PriorDynamics(prior, variance, sensor_sd, prior.window), cleaned


def _least_noise(sensor_sd: Tensor) -> Tensor:
    return (1 - MAX_SENSOR_SHARE) * 2 * sensor_sd.square()


def _split(noise: Tensor, residuals: Tensor) -> tuple[Tensor, Tensor]:
    """Process variance and sensor sd. A sensor's error enters two changes, with opposite signs."""
    correlation = (residuals[1:] * residuals[:-1]).sum(0) / (residuals.square().sum(0) + 1e-300)
    share = (-2 * correlation).clamp(0, MAX_SENSOR_SHARE)
    return (1 - share) * noise, (share * noise / 2).sqrt()
