# @package _global_
# The 5 x 5 Gauss rule, and the partition that Algorithm 2 builds for it.
defaults:
  - /rule@study.rules.gauss: gauss
  - override /task: mountain_car
  - override /policy: linear
  - override /agent: particles  # so that the model and the policy favour neither side
  - override /model: gp

episodes: 6
eval_episodes: 0
study:
  _target_: nuqups.studies.cells.Cells
  rules:
    gauss: {cells: 4000}
