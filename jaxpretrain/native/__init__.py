"""Native kernels for the CPU. Each runs in place of a JAX twin, which stays its reference."""
