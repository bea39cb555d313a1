kind: linear
squash: null  # sine, sine98, tanh or clip
bias: null
