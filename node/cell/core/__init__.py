"""The process that holds a store: it runs the engine under locks, commits, syncs and wakes those who wait."""
