kind: lattice
nodes: null  # the budget: of nodes up to two states, and of particles above
table: null  # false keeps dynamic programming, and its table of actions, out of the policy
