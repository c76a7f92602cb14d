"""The label-shift suite: its scenarios, its runs, and the scoring of their saved predictions."""
