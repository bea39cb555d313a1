# @package agent
reward_scale: 1000
queries: 32
window: 128
reach: 0.2
step: 0.6
lengthscale_range: [0.01, 0.5]
variance_prior: [2, 1]
noise_variance: 0.02
