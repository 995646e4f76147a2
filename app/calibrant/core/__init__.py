"""The use cases, free of any HTTP framework."""
