"""The optimisers that the GIBO paper compares with, as ask/tell."""
