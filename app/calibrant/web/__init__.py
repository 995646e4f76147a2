"""HTTP: the two fronts, the checks that they share, and the routes."""
