"""Trains and compares systems on one corpus."""
