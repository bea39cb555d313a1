"""Policy improvement on a model: starting guesses, screening and gradient ascent."""
