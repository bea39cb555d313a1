kind: stroud
cells: null  # the limit on the partition
perturbation: null  # of the policy, in the rollouts that refine the partition
shrink: null  # its factor from one episode to the next
