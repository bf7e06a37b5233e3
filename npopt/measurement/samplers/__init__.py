"""Ways to reach the rare false alarms of H0."""
