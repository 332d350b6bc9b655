"""Builders that several formats share."""
