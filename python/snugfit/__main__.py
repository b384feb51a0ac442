import sys

from snugfit._cli.main import main

if __name__ == "__main__":
    sys.exit(main())
