# @package _global_
defaults:
  - override /policy: local_linear

task:
  env: nuqups/CartPole-v0
  env_options: {dt: 0.1, noise: 0.001, start_sd: 0.001, reward: tip, max_episode_steps: 40}
  observations: [x, x_dot, theta, theta_dot]
  actions: [force]
  angles: [theta]
  velocities: {x: x_dot, theta: theta_dot}
  start: {mean: {theta: 3.141592653589793}, sd: 0.001}
  target: {x: 0, theta: 0}
  tolerance: {x: 0.1, theta: 0.1745}  # the success map's target set
  reward: {kind: tip, cart: x, rods: {theta: 0.5}, width: 0.25}
