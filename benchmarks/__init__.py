"""Races against peer libraries. Run `make bench` on an idle machine."""
