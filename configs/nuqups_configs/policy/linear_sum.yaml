kind: linear_sum
squash: null  # sine, sine98, tanh or clip
bias: null
units: null
