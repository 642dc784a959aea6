"""Using the admin in a browser."""

from tests.support.console import PASSWORD


def watch(page, url, problems):
    """Note each script that fails, and each request that leaves the platform."""
    page.on("pageerror", problems.append)
    page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
    page.on("request", lambda request: request.url.startswith(url) or problems.append(request.url))


def log_in(page, user, **options):
    page.get_by_label("Username").fill(user)
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Log in").click(**options)


def press(page, name, **options):
    page.locator(":is(button, a.button)", has_text=name).click(**options)
