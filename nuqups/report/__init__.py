"""`nuqups report`: one page on a run, for an engineer to read before its policy is used."""
