"""The work behind `listeners annotate`: into one file, or as a job in shards on Ray."""
