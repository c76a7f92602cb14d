"""New models from existing ones, with the same outputs."""
