"""Reinforcement-learning losses."""
