"""This package holds the admin's template filters and tags."""
