# A task with a reward function and no target, for scripts/benchmarks/learning.py.
env: InvertedDoublePendulum-v5
observations: [x, sin_a, sin_b, cos_a, cos_b, v, a_dot, b_dot, contact]
sine_cosine: {a: [sin_a, cos_a], b: [sin_b, cos_b]}
ignore: [contact]
velocities: {x: v, a: a_dot, b: b_dot}
limits: {a: [-0.6, 0.6], b: [-1, 1]}
lookahead: 50
start: {mean: 0, sd: {x: 0.058, a: 0.058, b: 0.058, v: 0.1, a_dot: 0.1, b_dot: 0.1}}
reward: scripts.experiments.double_inverted:reward
