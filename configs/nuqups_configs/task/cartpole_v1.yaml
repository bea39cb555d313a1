# @package _global_
episodes: 100
policy:
  bias: false
task:
  env: CartPole-v1
  observations: [x, x_dot, theta, theta_dot]
  actions: [push_right]
  normalize: false
