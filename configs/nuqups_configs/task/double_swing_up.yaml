# @package _global_
task:
  env: nuqups/DoubleSwingUp-v0
  observations: [x, x_dot, theta1, theta1_dot, theta2, theta2_dot]
  actions: [force]
  angles: [theta1, theta2]
  velocities: {x: x_dot, theta1: theta1_dot, theta2: theta2_dot}
  start: {mean: {theta1: 3.141592653589793, theta2: 3.141592653589793}, sd: 0.01}
  target: {x: 0, theta1: 0, theta2: 0}
  tolerance: {theta1: 0.2, theta2: 0.2}  # the success map's target set
  widths: {x: 1.5, theta1: 1.5, theta2: 1.5}
