# @package _global_
task:
  env: dm_control/acrobot-swingup-v0
episodes: 3
