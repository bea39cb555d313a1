"""From names and override strings to plain settings. The only package that imports Hydra."""

GC_THRESHOLD = 200_000  # at the default, importing torch spends a fifth of its time collecting
