kind: linear
squash: null  # tanh, clip, sine or sine98
bias: null
