"""What a release asks of git. Nothing here decides what is released."""
