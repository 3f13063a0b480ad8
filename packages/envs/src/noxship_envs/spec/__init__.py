"""What each layer is asked to hold."""
