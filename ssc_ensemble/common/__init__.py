"""Checks, files and progress bars that every other package uses."""
