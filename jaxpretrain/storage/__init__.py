"""Files that survive a crash: atomic writes, folders that belong to one run, checkpoints."""
