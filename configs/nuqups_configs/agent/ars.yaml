# @package _global_
defaults:
  - override /policy: linear

policy:
  squash: clip
agent:
  kind: ars
  step: null
  perturbation: null
  directions: null
  kept: null
