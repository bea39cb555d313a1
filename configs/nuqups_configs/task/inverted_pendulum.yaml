# @package _global_
episodes: 8
task:
  env: InvertedPendulum-v5
  observations: [x, theta, x_dot, theta_dot]
  actions: [force]
  angles: [theta]
  velocities: {x: x_dot, theta: theta_dot}
  limits: {theta: [-0.2, 0.2]}
  lookahead: 50
  start: {low: -0.01, high: 0.01}
  # The environment pays 1 for each step upright, which has no slope: plan to stay central.
  target: {x: 0, theta: 0}
  tolerance: {x: 0.3, theta: 0.2}  # the success map's target set
  widths: {x: 0.3, theta: 0.2}
