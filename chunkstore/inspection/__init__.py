"""Looking at a store: its description, statistics, damage and pictures."""
