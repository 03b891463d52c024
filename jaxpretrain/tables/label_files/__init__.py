"""The files that `suggest` writes, a person fills in, and `--labels` reads back."""
