"""The model's parts, in plain torch."""
