"""Pytree base, data containers, solutions and the numerics that every layer shares."""
