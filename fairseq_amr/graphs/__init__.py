"""PENMAN and CoNLL-U to Levi graphs, paired with their sentences."""
