"""A C99 header that needs only standard headers, allocates nothing, and compiles as C++ too."""

import re
import sys
import textwrap
from collections.abc import Iterable
from string import Template

import numpy as np

from nuqups.agents.base import Trial
from nuqups.errors import require
from nuqups.exports import c_templates
from nuqups.exports.graph import Program, Slots, single_limits, trace, trace_guard
from nuqups.policies.controller import Controller
from nuqups.policies.graph import Step
from nuqups.policies.guard import Guard

SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "less": "<"}
FUNCTIONS = "acos asin atan cos cosh erf exp floor log sin sinh sqrt tan tanh"
# x, m and y are a step's first, middle and last inputs, a and b its constants, and r its result.
# X, Y and R are sizes.
EACH = "for (i = 0; i < $R; i++) "
ANY = "$r[0] = 0;\nfor (i = 0; i < $X; i++) if "
BODIES = {
    "take": EACH + "$r[i] = $x[$a[i]];",
    "rescale": EACH + "$r[i] = $x[i] * $a[i] + $b[i];",
    "affine": EACH + "{\n  $r[i] = $b[i];\n"
    "  for (j = 0; j < $X; j++) $r[i] += $x[j] * $a[j * $R + i];\n}",
    "distances": EACH + "{\n  $r[i] = 0;\n  for (j = 0; j < $X; j++) {\n"
    "    t = $x[j] - $a[i * $X + j];\n    $r[i] += $b[j] * t * t;\n  }\n}",
    "softmax": "t = $x[0];\n" + EACH + "if ($x[i] > t) t = $x[i];\n"
    f"{EACH}$r[i] = ${{NAME}}_MATH(exp)($x[i] - t);\nt = 0;\n{EACH}t += $r[i];\n{EACH}$r[i] /= t;",
    "outer": EACH + "$r[i] = $x[i / $Y] * $y[i % $Y];",
    "atan2": EACH + "$r[i] = ${NAME}_MATH(atan2)($x[i], $y[i]);",
    "row": EACH + "$r[i] = $a[(int)$x[0] * $R + i];",
    "lookup": EACH + "$r[i] = $x[i] >= 0 && $x[i] < sizeof $a / sizeof *$a ? $a[(int)$x[i]] : 0;",
    "positive": "$r[0] = $x[0] > 0;",
    "argmax": "j = 0;\nfor (i = 1; i < $X; i++) if ($x[i] > $x[j]) j = i;\n"
    "$r[0] = (${name}_real)j;",
    "nonfinite": ANY + "(${name}_magnitude($x + i) >= ${NAME}_INFINITY_BITS) $r[0] = 1;",
    "nan": ANY + "(${name}_magnitude($x + i) > ${NAME}_INFINITY_BITS) $r[0] = 1;",
    "abs": EACH + "$r[i] = ${NAME}_MATH(fabs)($x[i]);",
    "pow": EACH + "$r[i] = ${NAME}_MATH(pow)($x[i], $y[i]);",
    "max": EACH + "$r[i] = $x[i] < $y[i] ? $y[i] : $x[i];",
    "min": EACH + "$r[i] = $x[i] > $y[i] ? $y[i] : $x[i];",
    "where": EACH + "$r[i] = $x[i] > 0 ? $m[i] : $y[i];",
    **{name: EACH + f"$r[i] = $x[i] {sign} $y[i];" for name, sign in SIGNS.items()},
    **{f: EACH + f"$r[i] = ${{NAME}}_MATH({f})($x[i]);" for f in FUNCTIONS.split()},
}


def c_header(controller: Controller, name: str = "nuqups") -> str:
    """`name` starts every identifier."""
    return _header(controller, _names(controller, name), trial="")


def trial_header(trial: Trial, steps: int) -> str:
    """The header of a trial's controller, with a function for the trial too."""
    controller, names = trial.controller, _names(trial.controller, "nuqups")
    space, added = controller.space, trial.excitation
    added = np.zeros((0, len(space.actions))) if added is None else added
    table = np.vstack([added, np.zeros(len(space.actions))])  # the last row is for later steps
    text = c_templates.TRIAL.substitute(
        names,
        steps=steps,
        rows=len(added),
        watch=1 + len(space.states) + len(space.actions) + 1,
        guard=_body(trace_guard(trial.guard or Guard(), controller), names),
        table=_indent([_table("nuqups_real", "excitation", table)]),
    )
    return _header(controller, names, text)


def _names(controller: Controller, name: str) -> dict[str, object]:
    require(re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name), f"{name!r} is not a name in C")
    return {"name": name, "NAME": name.upper(), "F": len(controller.space.actions)}


def _header(controller: Controller, names: dict[str, object], trial: str) -> str:
    space, commands, slots = controller.space, controller.setpoints, Slots(controller.window)
    name, real = names["name"], f"{names['name']}_real"

    def limits(*pair: np.ndarray) -> str:
        sides = zip(("low", "high"), pair, strict=True)
        return "\n".join(_table(real, f"{name}_{side}", values) for side, values in sides)

    low, high = np.array(space.low, float), np.array(space.high, float)
    applied = c_templates.APPLIED.substitute(names, flag=slots.ACTED, first=slots.actions.start)
    return c_templates.HEADER.substitute(
        names,
        kind=controller.policy.kind,
        observations=_comment(space.observations),
        actions=_comment(space.actions),
        setpoints=_comment(commands.names) or "none",
        D=len(space.observations),
        S=len(commands.names),
        M=slots.size,
        slots=max(slots.size, 1),  # C has no empty arrays
        limits=limits(low, high),
        single_limits=limits(*single_limits(low, high)),
        rest=_table(real, f"{name}_rest", controller.rest),
        command=_table(real, f"{name}_setpoint", np.array(commands.default or [0.0])),
        body=_body(trace(controller, trial=bool(trial)), names),
        applied=applied if slots.actions else "",
        trial=trial,
    )


def _body(program: Program, names: dict[str, object]) -> str:
    """Outputs are written last, so one may share its place with an input."""
    real, steps = f"{names['name']}_real", program.steps
    tables = [
        _table("int" if step.operation == "take" else real, f"{step.result.name}_{i}", values)
        for step in steps
        for i, values in enumerate(step.constants)
    ]
    variables = [f"{real} {step.result.name}[{step.result.size}];" for step in steps]
    variables += [f"{real} t = 0;", "int i, j = 0;"]
    copies = [
        f"for (i = 0; i < {value.size}; i++) {output}[i] = {value.name}[i];"
        for output, value in program.outputs.items()
    ]
    statements = [_statements(step, names) for step in steps]
    return _indent([*tables, *variables, *statements, *copies, "(void)t;", "(void)j;"])


def _statements(step: Step, names: dict[str, object]) -> str:
    result = step.result.name
    if step.operation == "join":
        starts = np.cumsum([0, *(x.size for x in step.inputs)])
        return "\n".join(
            f"for (i = 0; i < {x.size}; i++) {result}[{start} + i] = {x.name}[i];"
            for start, x in zip(starts, step.inputs, strict=False)
        )
    x, y, own = step.inputs[0], step.inputs[-1], step.result
    slots = {"x": x.name, "X": x.size, "y": y.name, "Y": y.size, "r": result, "R": own.size}
    slots |= {"a": f"{own.name}_0", "b": f"{own.name}_1"}
    slots["m"] = step.inputs[len(step.inputs) // 2].name
    return Template(BODIES[step.operation]).substitute(names | slots)


def _table(kind: str, name: str, values: np.ndarray) -> str:
    finite = values.astype(float).clip(-sys.float_info.max, sys.float_info.max)
    numbers = list(map(repr, finite.astype(int if kind == "int" else float).ravel().tolist()))
    rows = ",\n    ".join(", ".join(numbers[at : at + 4]) for at in range(0, len(numbers), 4))
    return f"static const {kind} {name}[{values.size}] = {{{rows}}};"


def _indent(blocks: Iterable[str]) -> str:
    return textwrap.indent("\n".join(blocks), "  ")


def _comment(names: Iterable[str]) -> str:
    """Names that cannot end the comment that they stand in."""
    return ", ".join(re.sub(r"[^A-Za-z0-9_ .()\[\]-]", "_", str(name)) for name in names)
