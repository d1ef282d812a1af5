"""Histories: the fold that gives records their meaning, and all that reads, replays, checks or rebuilds them."""
