# @package _global_
defaults:
  - override /model: gp

agent:
  kind: pilco
  starts: null  # the Gaussians that a uniform start is cut into
  effort: null  # scales the work of each policy search
