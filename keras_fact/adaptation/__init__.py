"""The training recipe, and the two entry points built on it: `compare` and `adapt`."""
