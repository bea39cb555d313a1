# @package _global_
# A blank task, for one that is given wholly on the command line.
task:
  env: null
