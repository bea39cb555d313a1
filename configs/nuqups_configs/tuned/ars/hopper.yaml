# @package agent
step: 0.01
perturbation: 0.025
directions: 8
kept: 4
