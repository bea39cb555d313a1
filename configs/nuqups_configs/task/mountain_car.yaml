# @package _global_
task:
  env: nuqups/MountainCar-v0
  observations: [position, velocity]
  actions: [force]
  velocities: {position: velocity}
  start: {low: [-1, -0.1], high: [1, 0.1]}
  target: {position: 0.6, velocity: 0}
  tolerance: {position: 0.1}  # the success map's target set
  widths: {position: 0.25, velocity: 1}
