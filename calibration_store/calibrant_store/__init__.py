"""Versioned calibration records in SQLite or Redis."""
