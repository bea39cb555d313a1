# @package _global_
episodes: 1500
policy:
  bias: false
task:
  env: HalfCheetah-v5
  normalize: true
