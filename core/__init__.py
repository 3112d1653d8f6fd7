"""Settings, spaces and the messages that pass between the parts of a run."""
