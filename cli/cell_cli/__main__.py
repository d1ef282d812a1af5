from cell_cli.main import main

main()
