"""Hosts other than the controller's: getting them, checking them and reaching them."""
