"""Registered models and their presets."""
