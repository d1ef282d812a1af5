"""Bundles: histories in a file, for backups and for moving between stores."""
