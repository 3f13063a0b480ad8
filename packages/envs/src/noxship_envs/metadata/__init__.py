"""What is known of a package: its pin, its files, its requirements and its CUDA."""
