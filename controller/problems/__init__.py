"""What is particular to slicing and to edge allocation."""
