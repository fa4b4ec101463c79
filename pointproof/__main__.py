"""`python -m pointproof`."""

from pointproof.cli import main

if __name__ == "__main__":
    main()
