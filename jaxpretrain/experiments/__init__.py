"""Many fits that answer one question: sweeps, comparisons, reproduction and throughput."""
