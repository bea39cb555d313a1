"""PILCO's predictions: one Gaussian for each step, with the exact moments of each stage."""
