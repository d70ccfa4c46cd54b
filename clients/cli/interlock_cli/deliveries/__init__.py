"""The subcommands of `interlock delivery`, and their output."""
