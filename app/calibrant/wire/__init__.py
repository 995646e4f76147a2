"""Bytes to checked requests, and answers to bytes."""
