"""One module for each subcommand, which `main.COMMANDS` lists.

Each has `add_arguments(parser)` and `run(arguments)`, which returns the exit status. Its docstring
is its help. Only the one that is asked for gets imported, so that `snugfit run` starts quickly.
"""
