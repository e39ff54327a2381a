"""A whole comparison from one file: plans, training, prediction and the report."""
