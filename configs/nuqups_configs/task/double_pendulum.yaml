# @package _global_
task:
  env: nuqups/CartDoublePendulum-v0
  observations: [x, x_dot, theta1, theta1_dot, theta2, theta2_dot]
  actions: [force]
  angles: [theta1, theta2]
  velocities: {x: x_dot, theta1: theta1_dot, theta2: theta2_dot}
  limits: {theta1: [-0.8, 0.8], theta2: [-0.8, 0.8]}
  start: {mean: 0, sd: 0.01}
  target: {x: 0, theta1: 0, theta2: 0}
  tolerance: {theta1: 0.8, theta2: 0.8}  # the success map's target set
  reward: {kind: tip, cart: x, rods: {theta1: 0.6, theta2: 0.6}, width: 0.25}
