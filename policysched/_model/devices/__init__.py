"""Dynamic resource allocation: the devices that drivers publish, and the claims on them."""
