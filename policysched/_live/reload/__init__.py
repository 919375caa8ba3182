"""Following the policies as they are edited."""
