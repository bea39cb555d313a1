# @package agent
step: 0.025
perturbation: 0.02
directions: 8
kept: 4
