"""What each queue has of its guarantee and its limit, and what it has used."""
