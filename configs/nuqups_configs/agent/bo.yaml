# @package _global_
defaults:
  - override /policy: linear

policy:
  squash: clip
agent:
  kind: bo
  radius: null  # each weight stays this close to its start
