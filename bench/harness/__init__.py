"""Installs the peers, runs them beside rt and reports the result."""
