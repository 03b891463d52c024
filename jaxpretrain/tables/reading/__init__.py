"""From a file to a table of cells, and from its cells to features and a target."""
