"""The local GP as a BoTorch model, its fit, and the posterior of a gradient."""
