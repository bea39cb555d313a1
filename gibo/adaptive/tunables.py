"""Every tuned constant of the default search."""

from dataclasses import dataclass

from gibo.checks import require


@dataclass(frozen=True)
class Tunables:
    """For ablations and research: the defaults are meant for every problem.

    Distances are in radii of the trust region, unless a field says otherwise.

    Example:
        >>> gibo.maximize(f, x0, preset=gibo.Tunables(rotation=0.0))
    """

    # The trust region
    first_length: float = 0.15
    """The first radius over √d, where each parameter's range is 1."""
    first_log_range: float = 3.5
    """A log parameter starts as if its range's logarithm were at most this wide."""
    widest: float = 2.0
    """The largest radius over the first, where a parameter's range is stated."""
    rare: float = 0.01
    """The region shrinks while a smaller share of recent queries does as well as the centre."""
    common: float = 0.4
    """It grows while a larger share does."""
    resize_rate: float = 0.4
    """How fast it does either."""
    haste: float = 3.0
    """It does so this many times faster along a parameter whose range is only a guess."""
    rotation: float = 0.5
    """The rate, times d, at which the region takes the shape of the Hessian."""
    reshaping: float = 0.02
    """Without noise, the rate at which its shape also climbs the GP's evidence."""

    # The model
    repeats: bool = True
    """Whether the best trial is run again to test for noise; if not, noise is assumed."""
    relevant: float = 2.6
    """Results more than this many lengthscales away leave the model."""
    length_sd: float = 0.25
    """The prior sd of the lengthscale's logarithm."""
    noise_guess: float = 0.5
    """The prior median of the noise's sd, over the signal's within the region."""
    surprise: float = 4.5
    """A record this many leave-one-out deviations too good is repeated before it is believed."""
    cliff: float = 100.0
    """A fall this many times deeper than most counts as a failed trial."""

    # Queries and steps
    query_noise: float = 2.5
    """Queries are placed as if this much noisier, so that they see past small bumps."""
    confident: float = 0.35
    """The centre moves once the gradient's expected squared cosine with the truth passes this."""
    longest_step: float = 0.42
    """The longest step of the centre."""
    step_caution: float = 1.0
    """A step maximises the expected gain less this many standard deviations."""
    final_caution: float = 0.5
    """The same for the recommendation, and for a step without noise, which a trial then tests."""
    query_care: float = 3.0
    """A query's information is weighted by this power of its chance of keeping the limits."""
    final_margin: float = 2.5
    """The recommendation stays this many standard deviations inside each limit."""

    # Expected improvement, for a few gains on log scales or under limits
    improvement_parameters: int = 4
    """The most parameters for which it is used."""
    first_radius: float = 0.36
    """The first radius of a step."""
    longest_radius: float = 1.3
    """Its largest with log parameters, and half of that under limits."""
    together: float = 2.5
    """Steps are this many times longer in the direction that scales all log parameters alike."""
    gain_bonus: float = 0.1
    """Raising a log parameter by 1% counts as lowering the cost by this many percent."""
    spacing: float = 2.0
    """A step's merit is weighted by this power of its distance from the nearest trial."""
    tolerated_share: float = 0.13
    """The share of trials beyond a limit that calls for no margin."""
    margin_growth: float = 0.15
    """A step stays inside each limit by this many sd, times the squared count of further ones."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            default = getattr(Tunables, name)
            kinds = (int, float) if isinstance(default, float) else type(default)
            valid = isinstance(value, kinds) and value >= 0
            require(valid, f"{name} must be like its default, {default}, not {value!r}")
