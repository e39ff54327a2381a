"""Whole jobs, joined from the other packages."""
