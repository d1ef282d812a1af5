"""Memory as CellState's Python client, `cellstate`, expects it. The rows are the same that cell's own routes serve."""
