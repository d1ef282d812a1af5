"""What a program calls: nodes and handles, for threads and for asyncio."""
