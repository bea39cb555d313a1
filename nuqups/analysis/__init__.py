"""A control engineer's view of a learned model: operating points, margins and responses."""
