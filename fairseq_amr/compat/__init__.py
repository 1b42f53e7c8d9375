"""Every change to fairseq. No installed file is edited."""
