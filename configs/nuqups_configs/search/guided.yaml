kind: guided  # the default: plans, regulators and screening, then a climb
effort: null  # scales the work
table_nodes: null  # the most that a table of actions may grow to
