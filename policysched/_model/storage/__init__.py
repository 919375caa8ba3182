"""Claims, volumes and drivers, and their indexes."""
