"""Every tuned constant of the default search."""

from dataclasses import dataclass

from gibo.checks import require


@dataclass(frozen=True)
class Tunables:
    """For ablations and research: the defaults are meant for every problem.

    Distances are in lengthscales, unless a field says otherwise.

    Example:
        >>> gibo.maximize(f, x0, preset=gibo.Tunables(rotation=0.0))
    """

    # The first trust region
    first_length: float = 0.15
    """The first lengthscale over √d, where each parameter's range is 1."""
    first_log_range: float = 3.5
    """A log parameter starts as if its range's logarithm were at most this wide."""

    # Log parameters
    most_factor: float = 10.0
    """No trial changes one by more than this factor from the centre."""
    together: float = 2.5
    """The region is this many times longer in the direction that scales all of them alike."""

    # Queries
    reach: float = 1.0
    """The furthest query from the centre."""
    query_noise: float = 2.5
    """Queries are placed as if this much noisier, so that they see past small bumps."""
    foreign: float = 1.5
    """A result from further away than this was not one of our queries."""
    relevant: float = 2.5
    """Results further away than this only fill up the model's window."""
    remote: float = 10.0
    """Results further away than this leave the model."""

    # Gradient steps
    longest_step: float = 0.45
    """The longest step of the centre."""
    confident: float = 0.4
    """The centre moves once the gradient's expected squared cosine with the truth passes this."""
    step_caution: float = 1.0
    """A step maximises the expected gain less this many standard deviations."""
    final_caution: float = 0.5
    """The same for the recommendation."""
    momentum: float = 1.0
    """The shortest step for each unit of noise over signal, lest it end on a bump."""
    check_center: bool = True
    """Whether the centre itself is evaluated, once in d results."""

    # Resizing the trust region under noise
    shrink: float = 0.6
    """The factor when every recent query, or a Newton step, does worse than the centre."""
    grow: float = 1.4
    """The factor on a plateau."""
    leap: float = 2.0
    """The factor after a long straight march or a good Newton step."""
    par: float = 1.25
    """A query within this many noise sd of the centre does as well as it."""
    plateau: float = 0.3
    """The share of recent queries on a par that makes a plateau."""
    plateau_growth: float = 0.7
    """The most that plateaus enlarge the first region, as a logarithm."""
    march: float = 1.3
    """The recent net travel that makes a march."""
    march_memory: float = 0.8
    """Each older step counts this much less towards a march."""
    smooth: float = 0.1
    """The noise variance over the signal's, below which a march is no accident."""
    clearance: float = 1.4
    """The region shrinks to keep this far from the second nearest disaster."""

    # Hyperparameters
    common_sd: float = 0.25
    """The prior sd of the logarithm of the lengthscales' common factor."""
    own_sd: float = 0.12
    """The prior sd of the logarithm of each lengthscale's own factor."""
    common_drift: float = 0.1
    """How far the common factor's prior follows each fit."""
    own_drift: float = 0.2
    """How far each own factor's prior follows each fit."""
    noise_guess: float = 0.5
    """The prior median of the noise's sd over the signal's."""
    noise_sd: float = 1.2
    """The prior sd of that ratio's logarithm."""
    fit_evaluations: int = 8
    """Likelihood evaluations in a fit, which starts from the last."""

    # Outliers and failures
    bulk: float = 2.0
    """Results this many spreads below the median are modelled only roughly."""
    roughness: float = 0.7
    """Their noise is this share of the excess."""
    surprise: float = 4.5
    """A record this many leave-one-out deviations too good is repeated before it is believed."""
    cliff: float = 10.0
    """A fall of this many spans of the best third of the results is a disaster."""
    chance: float = -1.0
    """Failures are avoided once the log likelihood ratio that place matters passes this."""
    plain_chance: float = -5.0
    """Above this ratio, only points that have worked are recommended."""
    tolerated_risk: float = 0.15
    """The chance of a disaster that costs a step nothing."""
    step_risk_cost: float = 20.0
    """The cost of a step's further risk, in the signal's standard deviations."""
    query_risk_cost: float = 6.0
    """The cost of a query's risk, in the logarithm of its information."""

    # Expected improvement, for constraints and for a few gains on log scales
    improvement_parameters: int = 12
    """Without constraints, more parameters than this take gradient steps."""
    improvement_noise: float = 0.03
    """Queries between them are placed as if the noise variance were this share of a slope's."""
    first_radius: float = 0.36
    """The first radius of a step."""
    least_radius: float = 0.2
    """Its least."""
    longest_radius: float = 1.3
    """Its largest, with log parameters."""
    wary_radius: float = 0.65
    """The same, under constraints."""
    limit_shrink: float = 0.8
    """The factor for the radius after a step beyond a limit."""
    gain_bonus: float = 0.1
    """Raising a log parameter by 1% counts as lowering the cost by this many percent."""
    spacing: float = 2.0
    """A step's merit is weighted by this power of its distance from the nearest trial."""
    wildest: float = 3.0
    """The limit of a constraint's score, which grows like the logarithm of its value."""
    deepest: float = 2.0
    """A cost beyond a limit counts as at most this far above the best, as a logarithm."""
    tolerated_share: float = 0.13
    """The share of trials beyond a limit that calls for no margin."""
    margin_growth: float = 0.15
    """A step stays inside each limit by this many sd, times the squared count of further ones."""
    final_margin: float = 2.5
    """The recommendation stays this many standard deviations inside each limit."""
    step_care: float = 1.0
    """A step's merit is weighted by this power of its chance of being allowed."""
    query_care: float = 3.0
    """The same for a query's information."""
    length_drift: float = 0.3
    """How far the lengthscale of a parameter without a log scale follows each fit."""

    # Newton steps, where results repeat exactly
    repeats: bool = True
    """Whether the best trial is run again to test for noise; if not, noise is assumed."""
    before_newton: float = 3.0
    """The results before the first Newton step, for each parameter."""
    newton_parameters: int = 64
    """Above this many parameters the Hessian, and any shear of the region, cost too much."""
    newton_noise: float = 1e-4
    """Queries between them are placed as if the noise variance were this share of a slope's."""
    smoothness: float = 1024.0
    """The variance at each of the kernel's scales, over that at a quarter of the scale."""
    bowl: bool = True
    """Whether the prior mean is a bowl, which carries the curvature learned so far."""
    rotation: float = 0.6
    """The rate, times d, at which the region takes the shape of the Hessian."""
    conditioning: float = 300.0
    """One change of shape trusts ratios of curvature only up to this."""
    newton_window: float = 1.5
    """The results in the model, for each coefficient of a quadratic."""
    newton_reach: float = 0.35
    """The furthest query between Newton steps."""
    newton_cliff: float = 100.0
    """A fall this many times steeper than most is a disaster."""
    converged: float = 1e-8
    """The lengthscale, as a share of the range, at which the search starts afresh."""

    # The scale finder
    most_probes: int = 20
    """The finder's budget."""
    hint: float = 3.0
    """Results this much likelier than noise, as a log ratio, postpone the finder."""
    proof: float = 7.0
    """At this ratio it is never needed."""
    fine: float = 0.4
    """The guess is too coarse for a lengthscale below this."""
    faint: float = 0.5
    """It is too fine if noise hides the slope for this distance."""
    clear: float = 8.0
    """The signal over the noise that a longer scale aims for."""
    alike: float = 0.75
    """Scales whose logarithms differ by less than this count as one answer."""
    settled: float = 1.7
    """The finder stops once the plausible scales' logarithms span less than this."""
    implausible: float = 0.06
    """The probability left out on either side of the plausible scales."""
    first_probe: float = 0.7
    """The distance of the first probe."""
    probe_leap: float = 4.0
    """A probe goes at most this many times further than any result."""
    furthest_probe: float = 1000.0
    """The furthest probe."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            default = getattr(Tunables, name)
            kinds = (int, float) if isinstance(default, float) else type(default)
            valid = isinstance(value, kinds) and (value >= 0 or (default < 0 and value < 0))
            require(valid, f"{name} must be like its default, {default}, not {value!r}")
