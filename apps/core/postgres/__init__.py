"""Django's PostgreSQL backend, for servers that fail over, go silent or stand behind a pooler.

Whatever means "the database is away, so try again" is raised as `django.db.OperationalError`.
"""
