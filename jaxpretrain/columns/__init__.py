"""From a user's table to arrays."""
