"""Where and how programs run: devices, threads, compilation, progress bars and versions."""
