# @package _global_
episodes: 4
task:
  env: nuqups/Cone-v0
  observations: [level, stream]
  actions: [valve]
  rest: {valve: 49}
  disturbances: [stream]
  start: {mean: [0.3, 0], sd: 0.002}
  limits: {level: [0.02, 1.3]}
  setpoints: {level: [0.12, 1.1]}
  widths: {level: 0.02}
