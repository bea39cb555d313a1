"""Learners that propose trials and are told their outcome."""
