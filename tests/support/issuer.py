"""A scripted OpenID Connect issuer on loopback."""

import base64
import hashlib
import json
import secrets
import threading
import time
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

AUDIENCE, CLIENT_ID, CLIENT_SECRET = "https://agents.test", "console", "a secret for tests"
NAMESPACE = "shop"
"""Everyone whom the issuer knows is a guest here, the group `clerks` runners, and the group `staff` editors."""
ROLES = [
    {"group": "staff", "namespace": NAMESPACE, "role": "editor"},
    {"group": "clerks", "namespace": NAMESPACE, "role": "runner"},
    {"group": "*", "namespace": NAMESPACE, "role": "guest"},
]


class Issuer:
    """`keys` is what it publishes, and `people` holds the claims of those who can sign in at its page, by name.

    While `answering` is cleared its requests hang, and while `is_broken` they get 500.
    """

    def __init__(self):
        self.keys, self.people, self.requests, self._codes = [], {}, [], {}
        self.metadata, self.userinfo = {}, {}
        self.answering, self.is_broken = threading.Event(), False
        self.answering.set()
        self.rotate()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"issuer": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def env(self):
        """The settings of a platform that trusts this issuer."""
        return {
            "CTXMESH_OIDC_ISSUER": self.url,
            "CTXMESH_OIDC_AUDIENCE": AUDIENCE,
            "CTXMESH_OIDC_ROLES": json.dumps(ROLES),
            "CTXMESH_OIDC_CLIENT_ID": CLIENT_ID,
            "CTXMESH_OIDC_CLIENT_SECRET": CLIENT_SECRET,
        }

    def rotate(self, key=None, algorithm="ES256", **published):
        """Publish a new key, and sign with it from now on."""
        self.key, self.algorithm = key or ec.generate_private_key(ec.SECP256R1()), algorithm
        self.kid = secrets.token_hex(4)
        jwk = jwt.get_algorithm_by_name(algorithm).to_jwk(self.key.public_key(), as_dict=True)
        self.keys.append({**jwk, "kid": self.kid, **published})

    def token(self, sub, header=None, **claims):
        """Return a JWT for the API. A claim that is None is left out."""
        now = time.time()
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": sub, "iat": now, "exp": now + 600, **claims}
        payload = json.dumps({name: value for name, value in claims.items() if value is not None}).encode()
        return jwt.api_jws.encode(payload, self.key, self.algorithm, {"kid": self.kid} if header is None else header)

    def answer(self, path, fields):
        """Return the status, and a JSON document, a page, or the address to redirect to."""
        match path:
            case "/.well-known/openid-configuration":
                routes = {f"{name}_endpoint": f"{self.url}/{name}" for name in ("authorization", "token", "userinfo")}
                return 200, {"issuer": self.url, "jwks_uri": f"{self.url}/keys", **routes, **self.metadata}
            case "/keys":
                return 200, {"keys": self.keys}
            case "/authorization":
                return self._authorize(fields)
            case "/token":
                return self._redeem(fields)
            case "/userinfo":
                return 200, self.userinfo
        return 404, {}

    def _authorize(self, fields):
        if "name" not in fields:
            hidden = "".join(f'<input type="hidden" name="{name}" value="{escape(fields[name])}">' for name in fields)
            return 200, f'<form>{hidden}<input name="name" aria-label="Name"><button>Continue</button></form>'
        if fields["name"] in self.people:
            self._codes[code := secrets.token_hex()] = fields
            outcome = {"code": code}
        else:
            outcome = {"error": "access_denied"}
        return 302, f"{fields['redirect_uri']}?{urlencode({**outcome, 'state': fields['state']})}"

    def _redeem(self, fields):
        asked = self._codes.pop(fields["code"], {})
        challenge = base64.urlsafe_b64encode(hashlib.sha256(fields["code_verifier"].encode()).digest()).rstrip(b"=")
        given = fields["client_id"], fields["client_secret"], fields["redirect_uri"], challenge.decode()
        if given != (CLIENT_ID, CLIENT_SECRET, asked.get("redirect_uri"), asked.get("code_challenge")):
            return 400, {"error": "invalid_grant"}
        id_token = self.token(asked["name"], **{"aud": CLIENT_ID, **self.people[asked["name"]]})
        return 200, {"access_token": "opaque", "token_type": "Bearer", "id_token": id_token}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.issuer.requests.append(url.path)
        self.issuer.answering.wait(120)
        fields = dict(parse_qsl(body or url.query))
        status, answer = (500, {}) if self.issuer.is_broken else self.issuer.answer(url.path, fields)
        self.send_response(status)
        if status == 302:
            self.send_header("Location", answer)
        self.send_header("Content-Type", "text/html" if isinstance(answer, str) else "application/json")
        self.end_headers()
        self.wfile.write((answer if isinstance(answer, str) else json.dumps(answer)).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
