choices:
  task: python
  agent: nuqups
  policy: linear
  rule: lattice
  model: auto
  search: null
seed: 0
episodes: 5
eval_episodes: null
eval_every: null
device: cpu
threads: 1
policy:
  kind: linear
  squash: tanh
  bias: true
  units: null
rule:
  kind: lattice
  nodes: null
  table: null
model:
  kind: auto
  kernel: null
  prior: null
task:
  observations:
  - temp
  actions:
  - power
  low:
  - 0
  high:
  - 100
  horizon: 40
  limits:
    temp:
    - 10
    - 65
  start:
    mean: 21
    sd: 0.01
  setpoints:
    temp:
    - 35
    - 55
  widths:
    temp: 3
  max_change:
    power: 20
  rest:
    power: 30
  controller: plant:PID
agent:
  kind: nuqups
  effort: null
...
