kind: guided  # the default: plans, regulators and screening, then a climb
effort: null  # scales the work
