"""Listing and counting a tenant's cells and operations: the index of groups, and the filters that choose from it."""
