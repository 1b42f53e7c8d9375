"""Target dependency trees to token sequences and back."""
