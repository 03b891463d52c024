"""Floating-point helpers, and matrix decompositions that are safe under vmap."""
