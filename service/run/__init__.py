"""Sees a run through, from the user's settings to its last checkpoint."""
