from nuqups.cli.main import main

main()
