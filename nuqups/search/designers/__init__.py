"""Ways to propose policies. Each says whether it suits a problem."""
