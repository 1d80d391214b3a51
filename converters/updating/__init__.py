"""`chunkstore update`: a label file, joined to the samples of a store as a conversion joins it to images."""
