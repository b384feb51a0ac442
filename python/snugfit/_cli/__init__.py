"""The `snugfit` command: its arguments, and all that it prints."""
