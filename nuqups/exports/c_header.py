"""A C99 header that needs only standard headers, allocates nothing, and compiles as C++ too."""

import re
import textwrap
from collections.abc import Iterable
from string import Template

import numpy as np

from nuqups.errors import require
from nuqups.exports.graph import single_limits, trace
from nuqups.policies.controller import Controller
from nuqups.policies.graph import Step

SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "less": "<"}
FUNCTIONS = "acos asin atan cos cosh erf exp floor log sin sinh sqrt tan tanh"
# x, m and y are a step's first, middle and last inputs, a and b its constants, and r its result.
# X, Y and R are sizes.
EACH = "for (i = 0; i < $R; i++) "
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
    "positive": "$r[0] = $x[0] > 0;",
    "argmax": "j = 0;\nfor (i = 1; i < $X; i++) if ($x[i] > $x[j]) j = i;\n"
    "$r[0] = (${name}_real)j;",
    "limit": EACH + "$r[i] = $x[i];",  # `_limit` follows
    "abs": EACH + "$r[i] = ${NAME}_MATH(fabs)($x[i]);",
    "pow": EACH + "$r[i] = ${NAME}_MATH(pow)($x[i], $y[i]);",
    "max": EACH + "$r[i] = $x[i] < $y[i] ? $y[i] : $x[i];",
    "min": EACH + "$r[i] = $x[i] > $y[i] ? $y[i] : $x[i];",
    "where": EACH + "$r[i] = $x[i] > 0 ? $m[i] : $y[i];",
    **{name: EACH + f"$r[i] = $x[i] {sign} $y[i];" for name, sign in SIGNS.items()},
    **{f: EACH + f"$r[i] = ${{NAME}}_MATH({f})($x[i]);" for f in FUNCTIONS.split()},
}

HEADER = Template("""\
/* A $kind policy from nuqups, with its normalisation and action limits inside.
 * Observations: $observations
 * Actions: $actions
 * Define ${NAME}_SINGLE before including this file to compute in float instead of double. */
#ifndef ${NAME}_POLICY_H
#define ${NAME}_POLICY_H

#include <float.h>
#include <math.h>
#include <stdint.h>

#define ${NAME}_OBSERVATIONS $D
#define ${NAME}_ACTIONS $F

#ifdef ${NAME}_SINGLE
typedef float ${name}_real;
#define ${NAME}_MATH(function) function##f
$single_limits
#else
typedef double ${name}_real;
#define ${NAME}_MATH(function) function
$limits
#endif
$rest

#if defined(${NAME}_SINGLE) || DBL_MANT_DIG == 24
typedef uint32_t ${name}_bits;
#define ${NAME}_INFINITY_BITS UINT32_C(0x7f800000)
#else
typedef uint64_t ${name}_bits;
#define ${NAME}_INFINITY_BITS UINT64_C(0x7ff0000000000000)
#endif

/* A number's bits without its sign: those of a NaN exceed those of infinity. They are read from
 * memory, because -ffast-math and -Ofast let the compiler drop isnan and isfinite. */
static inline ${name}_bits ${name}_magnitude(const ${name}_real *number) {
  const volatile unsigned char *bytes = (const volatile unsigned char *)number;
  ${name}_bits bits = 0;
  unsigned i;
  for (i = 0; i < sizeof bits; i++) ((unsigned char *)&bits)[i] = bytes[i];
  return bits << 1 >> 1;
}

/* Puts each action inside its limits. After a fault, they take their rest values. */
static inline int ${name}_limit(${name}_real *action, int fault) {
  int i;
  for (i = 0; i < $F && !fault; i++)
    if (${name}_magnitude(action + i) > ${NAME}_INFINITY_BITS) fault = 1;
  for (i = 0; i < $F; i++) {
    if (fault) action[i] = ${name}_rest[i];
    if (action[i] < ${name}_low[i]) action[i] = ${name}_low[i];
    if (action[i] > ${name}_high[i]) action[i] = ${name}_high[i];
  }
  return fault;
}

/* Returns 0, or 1 for a fault: an observation that is not finite, or an overflow. */
static inline int ${name}_policy(const ${name}_real *observation, ${name}_real *action) {
$declarations
  ${name}_real t = 0;
  int i, j = 0;
  for (i = 0; i < $D; i++)
    if (${name}_magnitude(observation + i) >= ${NAME}_INFINITY_BITS)
      return ${name}_limit(action, 1);
$body
  (void)t;
  (void)j;
  return ${name}_limit(action, 0);
}
$trial
#endif
""")

TRIAL = Template("""
#define ${NAME}_TRIAL_STEPS $steps

/* The action to apply at a step of this trial, from 0: the policy's, plus any exploration. */
static inline int ${name}_trial(int step, const ${name}_real *observation, ${name}_real *action) {
$table
  int i, fault = ${name}_policy(observation, action);
  if (step >= 0 && step < $rows)
    for (i = 0; i < $F; i++) action[i] += excitation[step * $F + i];
  return ${name}_limit(action, fault);
}
""")


def c_header(
    controller: Controller,
    name: str = "nuqups",
    trial_steps: int | None = None,
    excitation: np.ndarray | None = None,
) -> str:
    """`name` starts every identifier. With `trial_steps` there is a function for a trial too."""
    require(re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name), f"{name!r} is not a name in C")
    space, real = controller.policy.space, f"{name}_real"
    names = {"name": name, "NAME": name.upper(), "F": len(space.actions)}

    def limits(*pair: np.ndarray) -> str:
        most = np.finfo(np.float64).max
        sides = zip(("low", "high"), pair, strict=True)
        return "\n".join(
            _table(real, f"{name}_{k}", v.astype(float).clip(-most, most)) for k, v in sides
        )

    *steps, last = trace(controller)
    tables = [
        _table("int" if step.operation == "take" else real, f"{step.result.name}_{i}", values)
        for step in steps
        for i, values in enumerate(step.constants)
    ]
    variables = [f"{real} {step.result.name}[{step.result.size}];" for step in steps]
    body = [_statements(step, step.result.name, names) for step in steps]
    trial, low, high = "", np.array(space.low, float), np.array(space.high, float)
    if trial_steps is not None:
        added = np.zeros((1, len(space.actions))) if excitation is None else excitation
        table = _indent([_table(real, "excitation", added)])
        trial = TRIAL.substitute(names, steps=trial_steps, rows=len(added), table=table)
    return HEADER.substitute(
        names,
        kind=controller.policy.kind,
        observations=_comment(space.observations),
        actions=_comment(space.actions),
        D=len(space.observations),
        limits=limits(low, high),
        single_limits=limits(*single_limits(low, high)),
        rest=_table(real, f"{name}_rest", controller.rest),
        declarations=_indent([*tables, *variables]),
        body=_indent([*body, _statements(last, "action", names)]),
        trial=trial,
    )


def _statements(step: Step, result: str, names: dict[str, object]) -> str:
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
    numbers = list(map(repr, values.astype(int if kind == "int" else float).ravel().tolist()))
    rows = ",\n    ".join(", ".join(numbers[at : at + 4]) for at in range(0, len(numbers), 4))
    return f"static const {kind} {name}[{values.size}] = {{{rows}}};"


def _indent(blocks: Iterable[str]) -> str:
    return textwrap.indent("\n".join(blocks), "  ")


def _comment(names: Iterable[str]) -> str:
    """Names that cannot end the comment that they stand in."""
    return ", ".join(re.sub(r"[^A-Za-z0-9_ .()\[\]-]", "_", str(name)) for name in names)
