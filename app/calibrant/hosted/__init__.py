"""The kinds of model that the service hosts: what each takes to calibrate, predict and evaluate."""
