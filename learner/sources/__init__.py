"""Where the trainer's batches come from."""
