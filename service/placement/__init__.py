"""Where the workers of a run live: in this process, or on Ray."""
