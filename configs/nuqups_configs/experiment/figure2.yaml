# @package _global_
# The state distribution after 30 steps, and its KL divergence from samples at every step.
defaults:
  - /rule@study.rules.gauss: gauss
  - /rule@study.rules.lattice: lattice
  - override /task: mountain_car
  - override /policy: linear
  - override /agent: particles  # so that the model and the policy favour neither side
  - override /model: gp

episodes: 6
eval_episodes: 0
study:
  _target_: nuqups.studies.distributions.Distributions
  start: [0, 0]  # the inflection point of the right slope
  idle_sds: [0.05]  # of the start, for a car that rolls freely
  learned_sds: [0.05, 0.2]  # and for one under the learned policy
  samples: 100000
  rules:
    gauss: {cells: 4000}
    lattice: {nodes: 100000}
