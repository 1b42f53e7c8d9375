"""The small-data recipe's optimizer and schedule."""
