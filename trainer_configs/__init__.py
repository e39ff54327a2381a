"""The recipes that ship with nnunet-ext, one YAML file for each trainer name."""
