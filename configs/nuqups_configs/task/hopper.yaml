# @package _global_
episodes: 1500
task:
  env: Hopper-v5
  alive_bonus: 1  # or standing still is a local optimum
  normalize: true
