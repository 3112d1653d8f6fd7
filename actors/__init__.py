"""Environments, policy runtimes, rollout collection and evaluation."""
