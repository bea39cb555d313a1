"""A sparse polynomial mean, whose first degree is a linear (ARX) model."""
