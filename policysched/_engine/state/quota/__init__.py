"""What each queue has of its guarantee, its fair share and its limit, and what it has used."""
