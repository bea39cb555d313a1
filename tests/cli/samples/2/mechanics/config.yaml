choices:
  task: cart_pole
  agent: nuqups
  policy: local_linear
  rule: lattice
  model: auto
  search: null
seed: 0
episodes: 1
eval_episodes: 0
eval_every: null
device: cpu
threads: 1
policy:
  kind: local_linear
  squash: tanh
  bias: true
  units: 6
rule:
  kind: lattice
  nodes: 100
  table: null
model:
  kind: auto
  kernel: null
  prior: null
task:
  observations:
  - x
  - x_dot
  - theta
  - theta_dot
  low:
  - -10.0
  high:
  - 10.0
  actions:
  - force
  horizon: 25
  env: nuqups/CartPole-v0
  angles:
  - theta
  velocities:
    x: x_dot
    theta: theta_dot
  start:
    mean:
      theta: 3.141592653589793
    sd: 0.01
  target:
    x: 0
    theta: 0
  tolerance:
    x: 0.1
    theta: 0.1745
  widths:
    x: 0.7071067811865476
    theta: 2.1213203435596424
agent:
  kind: nuqups
  effort: 0.1
...
