"""One module for each subcommand: its docstring is the help, and `command` is what runs."""
