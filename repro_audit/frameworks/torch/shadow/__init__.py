"""Float64 shadows of torch's tensors. `mode.py` runs each op twice, and `hooks.py` installs it."""
