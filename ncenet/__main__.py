from ncenet.cli import main

main()
