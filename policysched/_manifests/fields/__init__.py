"""Which fields a manifest may have, and the check of a manifest against them."""
