"""What Python users call. The package exports these names."""
