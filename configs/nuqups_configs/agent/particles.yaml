# @package _global_
defaults:
  - override /model: auto

agent:
  kind: particles
  count: null
  effort: null  # scales the work of each policy search
