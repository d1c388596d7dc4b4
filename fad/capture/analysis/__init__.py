"""What a function reads and writes, found without running it."""
