"""`snugfit run`: starts a command with the hooks armed, waits for it, and sums it up."""
