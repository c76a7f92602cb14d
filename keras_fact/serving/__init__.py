"""Export of a SavedModel that takes image files."""
