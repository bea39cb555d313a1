"""Propagation of whole state distributions through a sparse matrix Φ."""
