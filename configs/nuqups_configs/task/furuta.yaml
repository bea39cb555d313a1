# @package _global_
episodes: 3
task:
  env: nuqups/Furuta-v0
  observations: [arm, pole]
  actions: [voltage]
  angles: [pole]
  positions: [arm, pole]
  limits: {arm: [-2, 2]}
  start: {mean: {pole: 3.141592653589793}, sd: 0.01}
  target: {arm: 0, pole: 0}
  tolerance: {pole: 0.2}  # the success map's target set
  widths: {arm: 1.5, pole: 1.5}
