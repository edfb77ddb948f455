"""The worker's half of the shadows. `recorder.py` has the interface that each framework's shadows use."""
