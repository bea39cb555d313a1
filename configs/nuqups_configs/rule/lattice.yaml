kind: lattice
nodes: null  # the budget: in all up to two dimensions, for each time step above
table: null  # false keeps dynamic programming, and its table of actions, out of the policy
