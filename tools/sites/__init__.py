"""The real-site benchmark: this library against what a user would do by hand."""
