"""The admin, as someone who has logged in sees it without a browser."""

import re
from functools import cache
from html import unescape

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

    def __init__(self, platform, user, password=None):
        super().__init__(base_url=f"{platform.url}/admin/", timeout=90, trust_env=False)
        if password is None:
            give_password(platform, user)
        self.get("login/")
        assert self.submit("login/", username=user, password=password or PASSWORD).status_code == 302

    def submit(self, path, **fields):
        return self.post(path, data={**fields, "csrfmiddlewaretoken": self.cookies["csrftoken"]})

    def read(self, path):
        """The page's own words, without its frame."""
        return words(self.get(path).raise_for_status().text)

    def act(self, path, **fields):
        """Send a form, and read the page that it leads to."""
        response = self.submit(path, **fields)
        return words((self.send(response.next_request) if response.is_redirect else response).text)

    def crawl(self):
        """The HTML of every page that links lead to from the home page, by its address."""
        pages, queue = {}, [self.base_url]
        while queue:
            if (url := queue.pop()) not in pages and url.path.startswith("/admin/"):
                response = self.get(url)
                assert response.status_code == 200, url
                pages[url] = response.text
                queue += [url.join(unescape(link)) for link in re.findall(r'<a [^>]*href="([^"]+)"', response.text)]
        return {str(url).removeprefix(str(self.base_url)): html for url, html in pages.items()}


def words(html):
    main = html.partition('id="main"')[2] or html
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", main)).split())
