choices:
  task: mountain_car
  agent: nuqups
  policy: linear
  rule: lattice
seed: 0
episodes: 1
eval_episodes: 0
eval_every: null
device: cpu
threads: 1
policy:
  kind: linear
  squash: null
  bias: null
rule:
  _target_: nuqups.propagation.quadrature.lattice.Lattice
  nodes: 400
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
  _target_: nuqups.agents.model_based.nuqups
  effort: 0.1
...
