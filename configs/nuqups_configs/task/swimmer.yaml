# @package _global_
episodes: 300
policy:
  bias: false
task:
  env: Swimmer-v5
  normalize: false
