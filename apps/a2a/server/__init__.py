"""This package serves teams and workflows as A2A agents."""
