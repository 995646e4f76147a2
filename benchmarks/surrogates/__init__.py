"""Surrogate calibration against fine-tuning and moment matching: accuracy, and `timing` for the time of a fit."""
