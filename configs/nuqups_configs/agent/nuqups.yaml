# @package _global_
defaults:
  - override /rule: lattice
  - override /model: auto

agent:
  kind: nuqups
  effort: null  # scales the work of each policy search
