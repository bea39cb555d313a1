# @package _global_
task:
  env: dm_control/point_mass-easy-v0
episodes: 3
