"""The process that has the store: it takes turns on cells, fires timers, delivers messages and offers work."""
