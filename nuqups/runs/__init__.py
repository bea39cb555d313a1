"""The run folder and the one ask/tell loop."""
