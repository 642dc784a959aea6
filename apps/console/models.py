"""This model remembers the forms that have been sent, so that each acts once."""

from django.db import models
from django.utils import timezone


class Submission(models.Model):
    id = models.TextField(primary_key=True, help_text="A keyed digest of the user, the address and the fields.")
    location = models.TextField(null=True, help_text="Where it led. Null until it has been carried out.")
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    def __str__(self) -> str:
        return self.id
