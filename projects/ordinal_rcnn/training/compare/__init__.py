"""Comparing methods and config values: the plan, whole trainings, and the quick mode."""
