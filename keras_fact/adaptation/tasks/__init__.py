"""`compare` and `adapt` for segmentation and regression, on the same recipe and trainer."""
