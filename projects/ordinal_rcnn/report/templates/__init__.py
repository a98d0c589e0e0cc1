"""Jinja templates. This file makes them install with the package."""
