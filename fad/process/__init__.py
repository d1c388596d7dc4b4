"""What concerns the whole process: the C allocator, the cycle collector and forks."""
