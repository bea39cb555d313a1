# @package _global_
episodes: 4
task:
  env: nuqups/Servo-v0
  observations: [angle]
  actions: [voltage]
  start: {mean: 0, sd: 0.01}
  setpoints: {angle: [-1, 1]}
  target: {angle: 0.5}
  widths: {angle: 0.2}
