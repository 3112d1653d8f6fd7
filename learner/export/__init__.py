"""The acting graph, for actors and as a model of its own."""
