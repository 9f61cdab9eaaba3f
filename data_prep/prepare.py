"""Write the shards of each session. Takes the arguments of `ncenet prepare`."""

from ncenet.cli import main

if __name__ == "__main__":
    main("prepare")
