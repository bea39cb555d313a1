# @package _global_
task:
  env: nuqups/Pendubot-v0
  observations: [shoulder, shoulder_dot, elbow, elbow_dot]
  actions: [torque]
  angles: [shoulder, elbow]
  velocities: {shoulder: shoulder_dot, elbow: elbow_dot}
  start: {mean: {shoulder: 3.141592653589793}, sd: 0.01}
  target: {shoulder: 0, elbow: 0}
  tolerance: {shoulder: 0.2, elbow: 0.2}  # the success map's target set
  widths: {shoulder: 1.5, elbow: 1.5}
