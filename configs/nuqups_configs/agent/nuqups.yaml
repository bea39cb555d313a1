# @package _global_
defaults:
  - override /rule: lattice

agent:
  _target_: nuqups.agents.model_based.nuqups
  effort: null  # scales the work of each policy search
