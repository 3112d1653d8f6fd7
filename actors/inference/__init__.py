"""Runs the learner's acting graph, without Keras."""
