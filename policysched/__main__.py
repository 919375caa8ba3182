"""`python -m policysched`."""

from policysched.cli._main import main

main()
