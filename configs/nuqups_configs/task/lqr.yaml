# @package _global_
episodes: 130
policy:
  bias: false
task:
  env: nuqups/LQR-v0
  env_options: {log_cost: true}  # an unstable gain costs astronomically much
  normalize: false
