"""The public `Comparison`, and what it saves: models, the report, and the images to label."""
