"""What an editor asks about a place in a file, which may have errors."""
