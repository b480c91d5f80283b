"""`python -m rocm_fa`. See docs/commands.md."""

import sys

from rocm_fa._cli.main import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
