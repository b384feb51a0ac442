"""The exit statuses of a command that did not succeed."""

EXIT_OUT_OF_MEMORY = 1
EXIT_BAD_INPUT = 2
