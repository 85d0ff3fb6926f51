from resamp_cli.main import main

main()
