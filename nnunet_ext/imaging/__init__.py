"""Volumes, geometry and DICOM: the one place that reads and writes images."""
