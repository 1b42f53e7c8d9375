"""Adds graphs to a folder that fairseq-preprocess made. The same as `fairseq-amr binarize`."""

import sys

from fairseq_amr.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["binarize", *sys.argv[1:]]))
