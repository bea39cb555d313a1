"""The paper's experiments on a learned model. Each gives a figure and its numbers."""
