"""A policy in forms that run without Python. One graph of vector operations feeds them all."""
