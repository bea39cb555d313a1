# @package _global_
episodes: 300
policy:
  bias: false
task:
  env: nuqups/Synthetic-v0
  env_options: {dimensions: 16, function: 0}  # `function` seeds the draw
  normalize: false
