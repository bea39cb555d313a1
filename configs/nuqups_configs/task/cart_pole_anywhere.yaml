# @package _global_
task:
  env: nuqups/CartPoleAnywhere-v0
  observations: [x, x_dot, theta, theta_dot]
  actions: [force]
  angles: [theta]
  velocities: {x: x_dot, theta: theta_dot}
  start:
    low: {x: -0.5, x_dot: -1.5, theta: -3.141592653589793, theta_dot: -4}
    high: {x: 0.5, x_dot: 1.5, theta: 3.141592653589793, theta_dot: 4}
  target: {x: 0, theta: 0}
  tolerance: {theta: 0.2}  # the success map's target set
  widths: {x: 0.7071067811865476, theta: 2.1213203435596424}  # exp(-x² - (theta/3)²)
