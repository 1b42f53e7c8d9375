"""The data folder: its format, datasets and batches."""
