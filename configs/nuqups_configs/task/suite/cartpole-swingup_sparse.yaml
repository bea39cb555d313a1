# @package _global_
task:
  env: dm_control/cartpole-swingup_sparse-v0
episodes: 5
