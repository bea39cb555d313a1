"""Models of the system: fitted with GPyTorch, then frozen for fast prediction."""
