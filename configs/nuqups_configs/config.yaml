# A null setting takes the library's default. Later groups win: a task picks its policy, and an
# agent may overrule that. The command line overrules both.
defaults:
  - _self_
  - policy: auto
  - rule: null
  - model: null
  - search: null
  - task: mountain_car
  - agent: nuqups
  - experiment: null
  - optional tuned: ${agent}/${task}  # published settings of one agent for one task
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
episodes: 5  # real episodes in all, the first exploratory one included
eval_episodes: null  # test episodes at each evaluation; 0 turns evaluation off
eval_every: null
device: cpu
threads: 1
run_name: ${now:%Y-%m-%d_%H-%M-%S_%f}  # a sweep is named after its settings instead
run_dir: runs/${run_name}

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${run_dir}
    subdir: ${job_name:${hydra.job.override_dirname}}
  callbacks:
    links:
      _target_: nuqups.config.sweep_folders.RemoveLinks
  job:
    chdir: false
    config:
      override_dirname:
        exclude_keys: [run_dir, run_name, episodes]
