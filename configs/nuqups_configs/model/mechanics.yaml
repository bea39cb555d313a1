kind: mechanics  # for the coordinates in task.velocities or task.positions
