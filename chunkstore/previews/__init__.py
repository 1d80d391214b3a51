"""Drawing samples with their labels."""
