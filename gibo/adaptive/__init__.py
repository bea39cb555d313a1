"""The default search, which tunes itself."""
