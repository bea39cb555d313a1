# @package _global_
# The contact-free control suite by bare id, each task tested once, after its own number of episodes.
eval_episodes: 20
eval_every: 100
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      task: suite/point_mass-easy,suite/cartpole-balance_sparse,suite/cartpole-swingup_sparse,suite/reacher-easy,suite/acrobot-swingup
      seed: range(1000,1005)
