"""Argument parsing and printing. Commands import their work lazily, so that --help answers at once."""
