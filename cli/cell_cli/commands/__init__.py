"""The commands, a module for each task."""
