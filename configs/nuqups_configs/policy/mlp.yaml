kind: mlp
squash: null  # sine, sine98, tanh or clip
bias: null
units: null
