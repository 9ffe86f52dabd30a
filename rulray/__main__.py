"""`python -m rulray`"""

from rulray.cli.main import main

main()
