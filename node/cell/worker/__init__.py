"""The worker, which is written without I/O, and the two drivers that carry out its steps: threads and asyncio."""
