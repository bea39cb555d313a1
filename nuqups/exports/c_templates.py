"""The text of a C header around its computed parts. Every header has the same functions."""

HEADER = """\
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
#define ${NAME}_PREVIEW $H
#define ${NAME}_MEMORY $M

#ifdef ${NAME}_SINGLE
typedef float ${name}_real;
#define ${NAME}_MATH(function) function##f
#define ${NAME}_HUGE FLT_MAX
$single_limits
#else
typedef double ${name}_real;
#define ${NAME}_MATH(function) function
#define ${NAME}_HUGE DBL_MAX
$limits
#endif
$rest
$fault
$command
$tables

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

/* By the number's bits, because -ffast-math and -Ofast let the compiler drop isfinite. */
static inline int ${name}_is_finite(const ${name}_real *number) {
  const volatile unsigned char *bytes = (const volatile unsigned char *)number;
  ${name}_bits bits = 0;
  for (unsigned i = 0; i < sizeof bits; i++) ((unsigned char *)&bits)[i] = bytes[i];
  return bits << 1 >> 1 < ${NAME}_INFINITY_BITS;
}

/* The work of the functions below. */
static inline void ${name}_act(${name}_real *memory, const ${name}_real *observation,
    const ${name}_real *setpoint, const ${name}_real *upcoming, ${name}_real *action) {
  const ${name}_real *low = ${name}_low, *high = ${name}_high;
$body
  (void)setpoint, (void)upcoming, (void)${name}_rest, (void)${name}_fault;
}

/* Call before each run. */
static inline void ${name}_reset(${name}_memory *memory) {
  for (int i = 0; i < $slots; i++) memory->values[i] = 0;
}

/* Call once in each period. A null setpoint stands for ${name}_setpoint, the default command.
 * upcoming has the set-points of the next steps, a row for each; the last of them is held.
 * Up to $dropout bad readings in a row hold the last action. After that it returns 1 instead of 0,
 * and the action goes to ${name}_fault until the readings are sound again. */
static inline int ${name}_follow(${name}_memory *memory, const ${name}_real *observation,
    const ${name}_real *setpoint, const ${name}_real *upcoming, int steps, ${name}_real *action) {
  const ${name}_real *present = setpoint ? setpoint : ${name}_setpoint, *row = present;
  ${name}_real ahead[$ahead] = {0};
  for (int k = 0; k < ${NAME}_PREVIEW; k++) {
    if (upcoming && k < steps) row = upcoming + k * ${NAME}_SETPOINTS;
    for (int i = 0; i < ${NAME}_SETPOINTS; i++) ahead[k * ${NAME}_SETPOINTS + i] = row[i];
  }
  ${name}_act(memory->values, observation, present, ahead, action);
  return memory->values[0] > 0;
}

/* ${name}_follow for set-points that are to stay as they are. */
static inline int ${name}_step(${name}_memory *memory, const ${name}_real *observation,
    const ${name}_real *setpoint, ${name}_real *action) {
  return ${name}_follow(memory, observation, setpoint, setpoint, 0, action);
}

/* Says which action was really applied, where it was not the policy's. */
static inline void ${name}_applied(${name}_memory *memory, const ${name}_real *action) {
  for (int i = 0; i < $F; i++)
    if (!${name}_is_finite(action + i)) return;
  for (int i = 0; i < $F; i++) {
    const ${name}_real value = action[i] < ${name}_low[i] ? ${name}_low[i] : action[i];
    memory->values[$last + i] = value > ${name}_high[i] ? ${name}_high[i] : value;
  }
  memory->values[$acted] = 1;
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
"""

TRIAL = """
#define ${NAME}_TRIAL_STEPS $steps

/* A row for each step. The last is for later steps too. */
$tables

static inline ${name}_real *${name}_trial_watch(void) {
  static ${name}_real watch[$watch];
  return watch;
}

/* Whether the guard has ended the trial. Go on calling ${name}_trial, which now retreats. */
static inline int ${name}_trial_stopped(void) { return ${name}_trial_watch()[0] >= $patience; }

/* The action to apply at a step of this trial, and what ${name}_step returns. Step 0 resets it. */
static inline int ${name}_trial(int step, const ${name}_real *observation, ${name}_real *action) {
  static ${name}_memory kept;
  ${name}_real *memory = kept.values, *watch = ${name}_trial_watch();
  const ${name}_real *low = ${name}_low, *high = ${name}_high;
  if (step < 0) step = ${NAME}_TRIAL_STEPS;
$rows
  if (step == 0) {
    ${name}_reset(&kept);
    for (int i = 0; i < $watch; i++) watch[i] = 0;
  }
$trial_body
  return memory[0] > 0;
}
"""
