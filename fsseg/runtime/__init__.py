"""What runs on the robot. Only the `torch` backend imports torch."""
