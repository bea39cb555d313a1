"""The gains of a controller that cannot be replaced, tuned on a learned model."""
