# @package _global_
defaults:
  - override /policy: linear

agent:
  _target_: nuqups.agents.value_iteration.LinPVI
  support: null  # these four as in agent=pvi
  levels: null
  discount: null
  sweeps: null
