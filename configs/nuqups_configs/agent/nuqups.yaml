# @package _global_
defaults:
  - override /rule: lattice
  - override /model: gp

agent:
  kind: nuqups
  effort: null  # scales the work of each policy search
