"""Adaptation of a linear head on a frozen backbone, which runs once for each view of an image."""
