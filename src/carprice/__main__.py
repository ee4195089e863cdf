from carprice.cli.main import main

main()
