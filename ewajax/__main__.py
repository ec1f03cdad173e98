"""`python -m ewajax` is the command line."""

from ewajax.cli import main

if __name__ == "__main__":
    main()
