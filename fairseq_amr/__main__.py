import sys

from fairseq_amr.cli.main import main

sys.exit(main())
