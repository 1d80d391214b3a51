"""Stores on a network, through obstore."""
