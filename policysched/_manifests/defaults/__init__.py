"""What the API server fills in as each object is created."""
