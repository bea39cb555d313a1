kind: pid  # its gains are tuned on the model; task.parameters may give their starts and bounds
