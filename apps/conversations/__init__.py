"""This app stores conversations and their messages, and serves their API."""
