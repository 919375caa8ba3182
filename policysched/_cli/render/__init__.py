"""Results as text, JSON, HTML and logs."""
