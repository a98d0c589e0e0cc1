"""The shipped configs, importable as package data."""
