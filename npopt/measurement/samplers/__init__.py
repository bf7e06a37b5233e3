"""Ways to estimate a score's tail under H0. `base` has their interface, and `escalation` the order of trying them."""
