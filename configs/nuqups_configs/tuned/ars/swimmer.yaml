# @package agent
step: 0.02
perturbation: 0.01
directions: 1
kept: 1
