# @package _global_
defaults:
  - override /policy: linear

policy:
  squash: clip
agent:
  _target_: nuqups.agents.black_box.gibo
