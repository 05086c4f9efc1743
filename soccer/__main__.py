from soccer.cli import main

main()
