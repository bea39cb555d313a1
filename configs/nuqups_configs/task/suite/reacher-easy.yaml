# @package _global_
task:
  env: dm_control/reacher-easy-v0
episodes: 10
