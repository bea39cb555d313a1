"""Every setting of a task, with its type and an example. Nothing here imports torch.

To add a setting, add a field here, and one of the same name to `Task` or `Space`.
"""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from nuqups.errors import InputError, require_choice

MAX_STEPS = 1_000_000  # in an episode
MAX_MEMORY, MAX_DELAY, MAX_PREVIEW = 12, 30, 100
MAX_REFERENCE = 10_000  # steps; a run stores it among its settings


def _ordered(pair: list[float]) -> list[float]:
    if pair[0] >= pair[1]:
        raise ValueError("low must be below high")
    return pair


Name = Annotated[str, Field(pattern=r"\S")]
Number = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]
Width = Annotated[float, Field(gt=0)]  # an infinite one leaves its state free
Steps = Annotated[int, Field(ge=1, le=MAX_STEPS)]
Range = Annotated[list[Number], Field(min_length=2, max_length=2), AfterValidator(_ordered)]
NumberPair = Annotated[list[Number], Field(min_length=2, max_length=2)]
NamePair = Annotated[list[Name], Field(min_length=2, max_length=2)]
Series = Annotated[list[Number], Field(min_length=1, max_length=MAX_REFERENCE)]
Vector = Number | list[Number] | dict[Name, Number]


class Section(BaseModel):
    # Strict, so that `true` is no number and "3" no count.
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, defer_build=True)


class Gaussian(Section):
    mean: Vector
    sd: Vector


class Uniform(Section):
    low: Vector
    high: Vector


class Quadratic(Section):
    kind: Literal["quadratic"]
    weights: dict[Name, Number]
    action_weight: Number = 0.0


class Tip(Section):
    kind: Literal["tip"]
    cart: Name
    rods: dict[Name, Number]
    width: Positive


class Reach(Section):
    kind: Literal["reach"]
    links: dict[Name, Number]
    point: NamePair


class Formula(Section):
    kind: Literal["formula"]
    formula: Name


class Column(Section):
    header: Name | None = Field(None, validation_alias=AliasChoices("header", "column", "name"))
    unit: Name | None = Field(None, validation_alias=AliasChoices("unit", "units"))
    scale: Number | None = None
    offset: Number | None = None
    late: Annotated[int, Field(ge=0, le=100)] | None = None


class Parameter(Section):
    start: Number
    low: Number | None = None
    high: Number | None = None
    log: bool | None = None  # by default, if positive bounds span three decades, or `is_open_gain`
    scale: Positive | None = None  # the width of the range worth searching
    integer: bool = False

    @property
    def is_open_gain(self) -> bool:
        """Nothing gives its range, and nothing allows it the other sign."""
        bounds = [bound for bound in (self.low, self.high) if bound is not None]
        one_sign = self.start != 0 and all(bound * self.start >= 0 for bound in bounds)
        return one_sign and len(bounds) < 2 and self.scale is None and self.log is None


NamedReward = Annotated[Quadratic | Tip | Reach | Formula, Field(discriminator="kind")]


def setting(form: str, example: str) -> Any:
    """An optional setting. Its error reads: `task.NAME must be FORM, like EXAMPLE`."""
    return Field(None, description=form, examples=[example])


class TaskSettings(Section):
    """A null setting leaves the choice to the environment or the library."""

    env: Any = setting("an environment", "Pendulum-v1")
    env_options: dict[str, Any] | None = setting("keyword arguments", "{noise: 0.1}")
    env_reward: bool | None = setting("true or false", "false")

    observations: list[Name] | None = setting("a list of names", "[x, theta]")
    actions: list[Name] | None = setting("a list of names", "[force]")
    low: list[float] | None = setting("a list with a number for each action", "[-1]")
    high: list[float] | None = setting("a list with a number for each action", "[1]")
    discrete: bool | None = setting("true or false", "true")
    rest: dict[Name, Number] | None = setting("numbers by action", "{power: 22}")
    fault: dict[Name, Number] | None = setting("numbers by action", "{power: 0}")
    max_change: dict[Name, Positive] | None = setting("positive numbers by action", "{power: 10}")
    angles: list[Name] | None = setting("a list of names", "[theta]")
    sine_cosine: dict[Name, list[Name]] | None = setting("pairs by angle", "{theta: [sin, cos]}")
    ignore: list[Name] | None = setting("a list of names", "[clock]")
    derived: dict[Name, Name] | None = setting("formulas by name", "{goal: x + offset}")
    goals: list[Name] | None = setting("a list of names", "[goal]")
    disturbances: list[Name] | None = setting("a list of names", "[outdoor]")
    calibration: dict[Name, NumberPair] | None = setting(
        "[zero, unit] by observation", "{theta: [0, 57.29578]}"
    )
    velocities: dict[Name, Name] | None = setting("names by position", "{x: x_dot}")
    positions: list[Name] | None = setting("a list of names", "[arm, pole]")
    memory: Annotated[int, Field(ge=0, le=MAX_MEMORY)] | None = setting(
        f"a whole number of steps from 0 to {MAX_MEMORY}", "3"
    )
    delay: Annotated[int, Field(ge=0, le=MAX_DELAY)] | None = setting(
        f"a whole number of steps from 0 to {MAX_DELAY}", "1"
    )

    horizon: Steps | None = setting(f"a whole number from 1 to {MAX_STEPS}", "40")
    action_repeat: Steps | None = setting(f"a whole number from 1 to {MAX_STEPS}", "2")
    lookahead: Steps | None = setting(f"a whole number from 1 to {MAX_STEPS}", "50")
    start: Gaussian | Uniform | None = setting(
        "mean and sd, or low and high", "{mean: {theta: 3.14}, sd: 0.1} or {low: -1, high: 1}"
    )
    limits: dict[Name, Range] | None = setting("a finite [low, high] by state", "{x: [-1, 1]}")
    stops: dict[Name, Range] | None = setting("a finite [low, high] by state", "{x: [-1, 1]}")

    target: dict[Name, Number] | None = setting("finite numbers by state", "{x: 0.5}")
    setpoints: dict[Name, Range] | None = setting("a finite [low, high] by state", "{x: [-1, 1]}")
    preview: Annotated[int, Field(ge=0, le=MAX_PREVIEW)] | None = setting(
        f"a whole number of steps from 0 to {MAX_PREVIEW}", "20"
    )
    reference: Name | dict[Name, Series] | None = setting(
        f"a CSV file, or 1 to {MAX_REFERENCE} finite numbers by set-point", "{x: [0, 0.1, 0.3]}"
    )
    widths: dict[Name, Width] | None = setting("positive numbers by state", "{x: 0.25}")
    tolerance: dict[Name, Width] | None = setting("positive numbers by state", "{x: 0.1}")
    reward: NamedReward | Name | Callable[..., Any] | None = setting(
        "module:function, or a kind (quadratic, tip, reach, formula) with its settings",
        "{kind: quadratic, weights: {x: 1}, action_weight: 0.01}",
    )
    controller: Name | Callable[..., Any] | Literal[False] | None = setting(
        "module:function, or false", "plant:my_pid"
    )
    parameters: dict[Name, Parameter] | None = setting(
        "a start, and any bounds, for each gain", "{kp: {start: 2, low: 0.01, high: 100}}"
    )
    hold: bool | None = setting("true or false", "false")
    alive_bonus: Number | None = setting("a finite number", "1")
    normalize: bool | None = setting("true or false", "false")

    dt: Positive | None = setting("the seconds between decisions", "0.02")
    time: Name | Literal[False] | None = setting(
        "the header of a log's time column, or false", "stamp"
    )
    columns: dict[Name, Name | Number | NamePair | Column] | None = setting(
        "a header, a unit, a scale or several of them, by name",
        "{x: Pos, v: mm/s, theta: {header: Angle, unit: deg}, u: {scale: 0.1}}",
    )


def parse_task(section: Mapping[str, Any]) -> TaskSettings:
    """The typed settings, or an error that names the first bad one and shows an example."""
    values = plain(section)
    for key in values:
        require_choice("task setting", key, TaskSettings.model_fields)
    try:
        return TaskSettings.model_validate(values)
    except ValidationError as error:
        raise InputError(_explain(error, values)) from None


def plain(value: Any) -> Any:
    """Tuples, arrays and tensors as lists and numbers, and any mapping as a dict."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if hasattr(type(value), "tolist") else value


def _explain(error: ValidationError, values: dict[str, Any]) -> str:
    """Each member of a union complains, and the one that got furthest is what the user meant."""
    problems = error.errors()
    key = str(problems[0]["loc"][0])
    found = [_follow(values, p["loc"]) for p in problems if p["loc"][0] == key and not _stray(p)]
    path, value = max(found, key=lambda pair: len(pair[0]), default=([key], values[key]))
    field = TaskSettings.model_fields[key]
    assert field.examples is not None
    wanted = f"task.{key} must be {field.description}, like {field.examples[0]}"
    text = "the text " if isinstance(value, str) else ""
    return f"{wanted}; but task.{'.'.join(path)} is {text}{value!r:.120}"


def _stray(problem: Mapping[str, Any]) -> bool:
    """A key too many is shown with its neighbours, where a misspelling is plain to see."""
    return problem["type"] == "extra_forbidden"


def _follow(value: Any, location: tuple[int | str, ...]) -> tuple[list[str], Any]:
    """The part of pydantic's location that is in the user's values, and what stands there."""
    path = []
    for step in location:
        if isinstance(value, dict) and step in value:
            path.append(str(step))
            value = value[step]
    return path, value
