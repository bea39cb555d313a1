# @package agent
reward_scale: 1
queries: 9
window: 40
reach: 0.1
step: {0: 0.15, 3: 0.1, 8: 0.05}
lengthscale_range: [0.01, 0.3]
variance_prior: [20, 5]
noise_variance: 2
