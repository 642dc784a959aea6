"""The admin, as someone who has logged in sees it without a browser."""

from functools import cache

import httpx
from django.contrib.auth.hashers import PBKDF2PasswordHasher

PASSWORD = "a password for tests"
_HASHER = PBKDF2PasswordHasher()


@cache
def _stored_password():
    return _HASHER.encode(PASSWORD, _HASHER.salt())


def give_password(platform, user):
    platform.sql("UPDATE auth_user SET password = %s WHERE username = %s", [_stored_password(), user])


class Visitor(httpx.Client):
    """Paths start below /admin/."""

    def __init__(self, platform, user):
        super().__init__(base_url=f"{platform.url}/admin/", timeout=90, trust_env=False)
        give_password(platform, user)
        self.get("login/")
        assert self.submit("login/", username=user, password=PASSWORD).status_code == 302

    def submit(self, path, **fields):
        return self.post(path, data={**fields, "csrfmiddlewaretoken": self.cookies["csrftoken"]})
