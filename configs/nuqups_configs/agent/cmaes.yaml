# @package _global_
defaults:
  - override /policy: linear

policy:
  squash: clip
agent:
  kind: cmaes
  sigma: null
