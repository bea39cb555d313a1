"""The text of a C header around its computed parts. Every header has the same functions."""

from string import Template

HEADER = Template("""\
/* A $kind policy from nuqups, with its normalisation and action limits inside.
 * Observations: $observations
 * Actions: $actions
 * Set-points: $setpoints
 * Define ${NAME}_SINGLE before including this file to compute in float instead of double. */
#ifndef ${NAME}_POLICY_H
#define ${NAME}_POLICY_H

#include <float.h>
#include <math.h>
#include <stdint.h>

#define ${NAME}_OBSERVATIONS $D
#define ${NAME}_ACTIONS $F
#define ${NAME}_SETPOINTS $S
#define ${NAME}_MEMORY $M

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
$command

/* What the policy remembers. All zeros is a memory that has been reset. */
typedef struct {
  ${name}_real values[$slots];
} ${name}_memory;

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

/* The work of the functions below. Only a trial's header reads added, least and most. */
static inline int ${name}_act(${name}_real *memory, const ${name}_real *observation,
    const ${name}_real *setpoint, const ${name}_real *added, const ${name}_real *least,
    const ${name}_real *most, ${name}_real *action) {
  const ${name}_real *low = ${name}_low, *high = ${name}_high;
  ${name}_real fault[1];
$body
  (void)memory, (void)setpoint, (void)added, (void)least, (void)most;
  return fault[0] > 0;
}

/* Call before each run. */
static inline void ${name}_reset(${name}_memory *memory) {
  int i;
  for (i = 0; i < $slots; i++) memory->values[i] = 0;
}

/* Call once in each period. A null setpoint stands for ${name}_setpoint, the default command.
 * Returns 0, or 1 for a fault: an input that is not finite, or an overflow. */
static inline int ${name}_step(${name}_memory *memory, const ${name}_real *observation,
    const ${name}_real *setpoint, ${name}_real *action) {
  static const ${name}_real none[$F] = {0};
  return ${name}_act(memory->values, observation, setpoint ? setpoint : ${name}_setpoint, none,
      ${name}_low, ${name}_high, action);
}

/* Says which action was really applied, where it was not the policy's. */
static inline void ${name}_applied(${name}_memory *memory, const ${name}_real *action) {
$applied  (void)memory, (void)action;
}

/* The memory of ${name}_policy, one for each file that includes this one. */
static inline ${name}_memory *${name}_own_memory(void) {
  static ${name}_memory memory;
  return &memory;
}

/* ${name}_step with that memory and the default command. */
static inline int ${name}_policy(const ${name}_real *observation, ${name}_real *action) {
  return ${name}_step(${name}_own_memory(), observation, ${name}_setpoint, action);
}
$trial
#endif
""")

APPLIED = Template("""\
  int i;
  for (i = 0; i < $F; i++)
    if (${name}_magnitude(action + i) >= ${NAME}_INFINITY_BITS) return;
  for (i = 0; i < $F; i++) {
    const ${name}_real value = action[i] < ${name}_low[i] ? ${name}_low[i] : action[i];
    memory->values[$first + i] = value > ${name}_high[i] ? ${name}_high[i] : value;
  }
  memory->values[$flag] = 1;
""")

TRIAL = Template("""
#define ${NAME}_TRIAL_STEPS $steps

/* What is left of the excitation, and the action's limits, where the system is heading now. */
static inline void ${name}_guard(${name}_real *watch, const ${name}_real *observation,
    const ${name}_real *excitation, ${name}_real *added, ${name}_real *least, ${name}_real *most) {
$guard
}

/* The action to apply at a step of this trial. Step 0 resets its memory. */
static inline int ${name}_trial(int step, const ${name}_real *observation, ${name}_real *action) {
$table
  static ${name}_memory memory;
  static ${name}_real watch[$watch];
  const int row = step >= 0 && step < $rows ? step : $rows;
  ${name}_real added[$F], least[$F], most[$F];
  int i;
  if (step == 0) {
    ${name}_reset(&memory);
    for (i = 0; i < $watch; i++) watch[i] = 0;
  }
  ${name}_guard(watch, observation, excitation + row * $F, added, least, most);
  return ${name}_act(memory.values, observation, ${name}_setpoint, added, least, most, action);
}
""")
