"""Reading lines, Moses and subwords."""
