"""A mechanism's equations of motion, learned from a general dictionary."""
