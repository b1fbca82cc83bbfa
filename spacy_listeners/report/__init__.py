"""What `inspect`, `pieces` and the option `--check` report."""
