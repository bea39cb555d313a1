# For a task that names no policy: local_linear for agent=nuqups and particles, else linear.
kind: null
squash: null  # tanh, clip, sine or sine98
bias: null
units: null
