"""Distributed actor-learner reinforcement learning on Ray and TensorFlow."""
