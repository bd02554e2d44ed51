"""The work behind the commands and their Python functions, written once for both."""
