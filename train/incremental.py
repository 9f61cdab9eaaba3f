"""Train every session still to do, the base session included. Takes the arguments of `ncenet train`."""

from ncenet.cli import main

if __name__ == "__main__":
    main("train")
