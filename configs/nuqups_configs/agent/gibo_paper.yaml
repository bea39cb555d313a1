# @package _global_
defaults:
  - override /policy: linear

policy:
  squash: clip
agent:
  kind: gibo_paper
  # The defaults are those of the paper's synthetic functions; tuned/gibo_paper has its others.
  reward_scale: null  # scores are divided by it
  queries: null
  window: null
  reach: null
  step: null
  lengthscale_range: null
  variance_prior: null
  noise_variance: null
  least_gain: null
