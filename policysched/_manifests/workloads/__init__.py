"""The objects that controllers would add to what the files hold."""
