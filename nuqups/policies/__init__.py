"""State-feedback laws, and the controller that runs one on the real system."""
