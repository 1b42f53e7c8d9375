"""Making a data folder: reading, cleaning, parsing, checking and binarizing."""
