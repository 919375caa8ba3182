"""`python -m policysched`."""

from policysched._cli import main

main()
