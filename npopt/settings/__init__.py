"""The study file: its tables as frozen models, and how it is read."""
