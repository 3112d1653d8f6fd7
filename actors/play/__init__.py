"""Chooses the actions in a batch of environments, and has what happens recorded."""
