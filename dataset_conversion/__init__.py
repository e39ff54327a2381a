"""Converters from LiTS and 3D-IRCADb-01, as downloaded, to nnU-Net datasets."""
