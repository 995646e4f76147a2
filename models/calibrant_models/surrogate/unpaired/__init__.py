"""Calibration from outputs alone: test for a shift, then explain it as locally as the rows allow."""
