"""New training pairs, made by swapping a phrase and its translation for those of another pair."""
