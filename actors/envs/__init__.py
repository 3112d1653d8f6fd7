"""Finds, makes and steps batches of environments."""
