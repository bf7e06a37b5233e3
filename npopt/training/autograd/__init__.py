"""Any torch module, trained by autograd under a Lightning Trainer."""
