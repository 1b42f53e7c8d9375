"""Model folders: exporting them, and translating with them."""
