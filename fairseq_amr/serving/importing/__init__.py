"""Hugging Face translation models to model folders. Only this package needs `transformers`."""
