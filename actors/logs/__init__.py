"""Logged episodes, in Minari's format."""
