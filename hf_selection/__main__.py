import sys

from hf_selection.cli.main import run

if __name__ == "__main__":
    sys.exit(run())
