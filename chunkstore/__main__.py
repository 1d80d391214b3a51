from chunkstore.cli import main

main()
