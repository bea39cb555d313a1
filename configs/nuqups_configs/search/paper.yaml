kind: paper  # gradient ascent from random parameters, on the propagator alone
effort: null  # scales the work
