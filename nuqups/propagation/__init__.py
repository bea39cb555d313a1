"""Ways to turn a model and a policy into an expected return."""
