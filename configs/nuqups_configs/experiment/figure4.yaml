# @package _global_
# A policy for each start in a grid, and how near the target it ends after 30 and 90 steps.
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
  _target_: nuqups.studies.success_maps.SuccessMaps
  low: [-1, -0.2]
  high: [1, 0.2]
  grid: [10, 2]
  start_sd: 0.05
  guesses: 512
  steps: 20
  horizons: [30, 90]
