# @package _global_
# The errors of the return and its gradient against CPU time, for every rule and propagator.
defaults:
  - /rule@study.rules.gauss: gauss
  - /rule@study.rules.stroud: stroud
  - /rule@study.rules.lattice: lattice
  - override /task: mountain_car
  - override /policy: linear
  - override /agent: particles  # so that the model and the policy favour neither side
  - override /model: gp

episodes: 6
eval_episodes: 0
study:
  _target_: nuqups.studies.accuracy.Accuracy
  nodes: [1000, 4000, 16000, 64000]
  particles: [32, 128, 512, 2048]
  starts: [1, 10, 40]
  reference: 32768
  policies: 3
