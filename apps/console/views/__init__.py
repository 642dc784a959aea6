"""This package holds the admin's views, in one module for each group of pages."""
