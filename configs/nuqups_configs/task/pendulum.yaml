# @package _global_
defaults:
  - override /policy: local_linear

episodes: 3
task:
  env: Pendulum-v1
  observations: [cos_theta, sin_theta, theta_dot]
  actions: [torque]
  sine_cosine: {theta: [sin_theta, cos_theta]}
  velocities: {theta: theta_dot}
  lookahead: 80
  start:
    low: {theta: -3.141592653589793, theta_dot: -1}
    high: {theta: 3.141592653589793, theta_dot: 1}
  target: {theta: 0}
  tolerance: {theta: 0.2}  # the success map's target set
  reward: {kind: quadratic, weights: {theta: 1, theta_dot: 0.1}, action_weight: 0.001}
