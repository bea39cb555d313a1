# @package _global_
defaults:
  - override /policy: linear
  - override /model: gp

agent:
  kind: linpvi
  support: null  # these four as in agent=pvi
  levels: null
  discount: null
  sweeps: null
