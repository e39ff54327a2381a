"""Metrics, statistics and the report. Nothing here imports torch."""
