import sys

from hf_selection.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
