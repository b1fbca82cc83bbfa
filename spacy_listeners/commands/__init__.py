"""The work behind each command, under the name of that command."""
