"""Reparameterised sampling."""
