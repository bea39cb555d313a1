choices:
  task: mountain_car
  agent: ars
  policy: linear
  rule: null
seed: 0
episodes: 18
eval_episodes: 0
eval_every: null
device: cpu
threads: 1
policy:
  kind: linear
  squash: clip
  bias: null
task:
  observations:
  - position
  - velocity
  low:
  - -4.0
  high:
  - 4.0
  actions:
  - force
  horizon: 30
  env: nuqups/MountainCar-v0
  velocities:
    position: velocity
  start:
    low:
    - -1
    - -0.1
    high:
    - 1
    - 0.1
  target:
    position: 0.6
    velocity: 0
  tolerance:
    position: 0.1
  widths:
    position: 0.25
    velocity: 1
agent:
  _target_: nuqups.agents.black_box.ars
  step: null
  perturbation: null
  directions: null
  kept: null
...
