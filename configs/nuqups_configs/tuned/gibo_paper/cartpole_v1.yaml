# @package agent
reward_scale: 500
queries: 8
window: 20
reach: 0.1
step: {0: 0.8, 3: 0.3}
lengthscale_range: [0.01, 0.3]
variance_prior: [2, 1]
noise_variance: 0.5
