"""Runs whose task is only `parameters`."""
