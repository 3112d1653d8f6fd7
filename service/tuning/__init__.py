"""`greenroom tune`: searches for settings, on Ray Tune with Optuna's sampler."""
