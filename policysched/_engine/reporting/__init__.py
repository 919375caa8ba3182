"""What waiting pods and operators are told."""
