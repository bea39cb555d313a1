# @package agent
reward_scale: 350
queries: 16
window: 32
reach: 0.1
step: 0.5
lengthscale_range: [0.01, 0.3]
variance_prior: [2, 1]
noise_variance: 0.01
