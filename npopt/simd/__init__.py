"""What compiled kernels are built from: numba, with a type for this processor's vector registers."""
