"""Networks, algorithms, the update loop, replay and checkpoints."""
