"""The HTML report, and its form for labeling images."""
