kind: custom
cell_rule: ???  # module:function, from the number of dimensions to a CellRule
cells: null  # the limit on the partition
perturbation: null  # of the policy, in the rollouts that refine the partition
shrink: null  # its factor from one episode to the next
