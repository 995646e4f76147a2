"""Serve a neural surrogate and adapt it to a new domain in closed form."""
