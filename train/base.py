"""Train the base session. Takes the arguments of `ncenet train`."""

from ncenet.cli import main

if __name__ == "__main__":
    main("train", "--last-session", "0")
