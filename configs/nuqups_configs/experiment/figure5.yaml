# @package _global_
# Cart-pole swing-up and the double pendulum, with linear policies, against PILCO.
defaults:
  - override /policy: linear
  - override /model: gp
  - override /rule: stroud
  - override /search: paper

episodes: 6
eval_episodes: 100
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      task: cart_pole_10hz,double_pendulum
      agent: nuqups,pilco
      seed: range(1000,1005)
