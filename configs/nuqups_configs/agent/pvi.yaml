# @package _global_
defaults:
  - override /model: gp

agent:
  kind: pvi
  support: null  # the points that the value GP is fitted to
  levels: null  # the actions to choose from, along each axis
  discount: null
  sweeps: null  # at most, for each episode
