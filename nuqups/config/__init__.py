"""From names and override strings to objects. The only package that imports Hydra."""
