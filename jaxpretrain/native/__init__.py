"""Native kernels for the CPU. Each runs in place of a reference implementation in JAX."""
