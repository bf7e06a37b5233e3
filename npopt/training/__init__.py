"""Many small networks, trained as one stack."""
