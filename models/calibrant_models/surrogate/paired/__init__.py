"""Calibration from solved cases with their inputs: a regression of the source model's error."""
