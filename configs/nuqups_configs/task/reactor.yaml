# @package _global_
episodes: 5
task:
  env: nuqups/Reactor-v0
  observations: [concentration, temp]
  actions: [coolant]
  rest: {coolant: 300}
  fault: {coolant: 250}  # at its rest action a hot reactor runs away
  start: {mean: [0.877, 324.5], sd: [0.003, 0.1]}
  limits: {temp: [280, 400]}
  setpoints: {temp: [320, 358]}
  widths: {temp: 1.5}
