choices:
  task: python
  agent: nuqups
  policy: mlp
  rule: lattice
seed: 0
episodes: 5
eval_episodes: null
eval_every: null
device: cpu
threads: 1
policy:
  kind: mlp
  squash: null
  bias: null
  units: null
rule:
  _target_: nuqups.propagation.quadrature.lattice.Lattice
  nodes: 100
task:
  observations:
  - x
  - v
  actions:
  - u
  low:
  - -1
  high:
  - 1
  horizon: 12
  start:
    mean:
    - 1
    - 0
    sd: 0.1
  target:
    x: 0
  widths:
    x: 0.3
agent:
  _target_: nuqups.agents.model_based.nuqups
  effort: 0.1
...
