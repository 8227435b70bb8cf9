"""The aggregator: runs the rounds and accounts for every byte. It never sees a sample."""
