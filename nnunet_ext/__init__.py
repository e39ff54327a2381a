"""Liver and liver tumour segmentation inside nnU-Net v2.

This package is imported at every start of Python (see `registration`), so it imports nothing itself.
"""
