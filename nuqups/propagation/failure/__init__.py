"""The chance of passing a limit, however rare, and its gradient."""
