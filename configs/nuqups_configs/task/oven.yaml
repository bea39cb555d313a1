# @package _global_
episodes: 4
task:
  env: nuqups/Oven-v0
  observations: [temp]
  actions: [power]
  limits: {temp: [10, 65]}
  start: {mean: 21, sd: 0.01}
  setpoints: {temp: [35, 55]}
  widths: {temp: 3}
