from npopt.cli import main

main()
