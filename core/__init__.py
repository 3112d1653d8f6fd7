"""Settings, spaces and the messages that pass between the workers of a run."""
