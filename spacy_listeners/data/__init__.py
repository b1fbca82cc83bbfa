"""Reading users' input files, and streaming a training corpus."""
