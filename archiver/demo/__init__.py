"""What the `demo` command needs: a private search server, and something to put in it."""
