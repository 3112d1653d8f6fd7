"""Run folders and their mirrors."""
