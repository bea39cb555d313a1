kind: lattice
nodes: null  # the budget: in all up to two dimensions, for each time step above
