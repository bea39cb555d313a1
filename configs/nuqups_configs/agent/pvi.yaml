_target_: nuqups.agents.value_iteration.PVI
support: null  # the points that the value GP is fitted to
levels: null  # the actions to choose from, along each axis
discount: null
sweeps: null  # at most, for each episode
