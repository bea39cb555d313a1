kind: mlp
squash: null  # tanh, clip, sine or sine98
bias: null
units: null
