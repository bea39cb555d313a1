# @package _global_
defaults:
  - override /policy: local_linear

episodes: 4
task:
  env: nuqups/CartPole-v0
  observations: [x, x_dot, theta, theta_dot]
  actions: [force]
  angles: [theta]
  velocities: {x: x_dot, theta: theta_dot}
  start: {mean: {theta: 3.141592653589793}, sd: 0.01}
  target: {x: 0, theta: 0}
  tolerance: {x: 0.1, theta: 0.1745}  # the success map's target set
  widths: {x: 0.7071067811865476, theta: 2.1213203435596424}  # exp(-x² - (theta/3)²)
