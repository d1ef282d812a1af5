"""The `cell` command: options in, views out. It holds no rules of its own."""
