"""Pytrees, weighted rows, solutions and the protocols. It imports nothing else of ours."""
