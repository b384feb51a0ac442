"""Random PyTorch programs that are right on PyTorch's own allocator, and so must be on snugfit."""
