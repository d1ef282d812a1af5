"""Many processes on one store directory: one holds it, and the others ask that one over a socket."""
