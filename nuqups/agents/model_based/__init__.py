"""Algorithm 1. nuQuPS, PILCO and particle search are this agent with different propagators."""

from nuqups.agents.model_based.agent import ModelBasedAgent, nuqups, particles

__all__ = ["ModelBasedAgent", "nuqups", "particles"]
