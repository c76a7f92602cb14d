"""Scripts that measure the figures in the manual. They are not installed."""
