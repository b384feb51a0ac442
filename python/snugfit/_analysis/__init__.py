"""What a file tells: why a request failed, who held the memory, and the batch that fits."""
