"""The embedded store: a directory with a journal in front of RocksDB tables, held by one process at a time."""
