"""The Hydra configuration groups of the `nuqups` command."""
