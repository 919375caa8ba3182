"""Leader election, and taking over from the last leader."""
