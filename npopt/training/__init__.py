"""Networks and their training. `learner` has the interface, which `mlp` and `autograd` implement."""
