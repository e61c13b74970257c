from quantref.cli import main

main()
