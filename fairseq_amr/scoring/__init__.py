"""Metrics, significance, tables and the report."""
