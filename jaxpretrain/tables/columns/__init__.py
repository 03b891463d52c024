"""From a user's columns to arrays: detecting their types, and encoding them as features."""
