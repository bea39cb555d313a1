"""The command line, and the only room that knows Hydra."""

GC_THRESHOLD = 200_000  # at the default, importing torch spends a fifth of its time collecting
