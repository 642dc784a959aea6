"""Telling Redis what has been committed: Celery messages, under a fair share for each namespace, and timers."""
