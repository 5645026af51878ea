"""`python -m akaike`."""

from akaike.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
