"""Records steps and packs them into rollout fragments."""
