"""A store behind `cell serve`, reached over HTTP."""
