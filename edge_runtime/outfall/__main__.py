from outfall.cli import main

main()
