"""From a user's table to arrays. The estimators, `compare` and the commands all come this way."""
