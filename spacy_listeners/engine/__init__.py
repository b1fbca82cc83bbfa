"""Who computes what, once. An `Engine` owns all that changes about an encoder."""
