"""These are the regular expressions that fields are held to, and the words that an error shows in place of each."""

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(\.{_LABEL})*"
_LABEL_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"

DNS_LABEL = f"^{_LABEL}$"
DNS_SUBDOMAIN = f"^{_SUBDOMAIN}$"
LABEL_KEY = f"^({_SUBDOMAIN}/)?{_LABEL_WORD}$"
LABEL_VALUE = f"^({_LABEL_WORD})?$"
STEP_NAME = r"^[A-Za-z0-9_][-A-Za-z0-9_]*$"
RULE_NAME = r"^[A-Za-z0-9][-A-Za-z0-9_. ]*$"
VARIABLE_NAME = r"^[-._a-zA-Z][-._a-zA-Z0-9]*$"
QUANTITY = r"^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$"
VISIBLE_ASCII = r"^[!-~]+$"
HEADER_NAME = r"^[-A-Za-z0-9_.]+$"
HEADER_VALUE = r"^([!-~]([ -~]*[!-~])?)?$"
SCOPE = r"^[!#-\[\]-~]+$"
ERROR_CODE = r"^[a-z_]{1,40}$"

_AT_EACH_END = "with a letter or digit at each end"

IN_WORDS = {
    DNS_LABEL: f"a DNS label: lower-case letters, digits and '-', {_AT_EACH_END}",
    DNS_SUBDOMAIN: f"one or more DNS labels joined by '.': lower-case letters, digits and '-', {_AT_EACH_END}",
    LABEL_KEY: f"up to 63 letters, digits, '-', '_' and '.', {_AT_EACH_END}; a prefix such as example.com/ may lead",
    LABEL_VALUE: f"empty, or letters, digits, '-', '_' and '.', {_AT_EACH_END}",
    STEP_NAME: "letters, digits, '_' and '-', and not start with '-'",
    RULE_NAME: "letters, digits, spaces, '-', '_' and '.', and start with a letter or digit",
    VARIABLE_NAME: "letters, digits, '_', '-' and '.', and not start with a digit",
    QUANTITY: "a Kubernetes quantity, such as 2, 0.5, 250m or 512Mi",
    VISIBLE_ASCII: "one or more printable ASCII characters, with no spaces",
    HEADER_NAME: "the name of an HTTP header: letters, digits, '-', '_' and '.'",
    HEADER_VALUE: "printable ASCII characters, with no space at either end",
    SCOPE: "one or more printable ASCII characters, with no spaces, double quotes or backslashes",
    ERROR_CODE: "1 to 40 lower-case letters and '_'",
}


def mismatch(pattern: object) -> str:
    """Say what a value should have been. A user's own pattern has no words here, and is not shown either."""
    words = IN_WORDS.get(str(pattern))
    return f"should be {words}" if words else "does not have the form that its field's pattern asks for"
