"""Loading trained models, and predicting with them."""
