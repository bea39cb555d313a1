# @package _global_
# One policy for the mountain car's whole start region, against PILCO, PVI and linPVI.
defaults:
  - override /task: mountain_car
  - override /policy: linear
  - override /model: gp
  - override /search: paper

episodes: 6
eval_episodes: 200
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      agent: nuqups,pilco,pvi,linpvi
      seed: range(1000,1005)
