"""The user's torch code as plain data, so that a stored run needs neither pickle nor the code."""
