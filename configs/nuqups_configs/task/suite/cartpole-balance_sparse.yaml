# @package _global_
task:
  env: dm_control/cartpole-balance_sparse-v0
episodes: 3
