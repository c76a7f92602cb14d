"""Small networks, and the demo."""
