"""This app is the admin. Its pages read through the same filters as the API, and write through the same services."""
