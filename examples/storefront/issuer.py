"""A stand-in for your OpenID Connect issuer, to try the example on one machine. It asks for no password."""

import time
import uuid

import jwt
import uvicorn
from cryptography.hazmat.primitives.asymmetric import ec
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

PORT = 9200
URL, KEY, KEY_ID = f"http://127.0.0.1:{PORT}", ec.generate_private_key(ec.SECP256R1()), uuid.uuid4().hex
GROUPS = {"sam": ["staff"]}


def configuration(request: Request) -> Response:
    return JSONResponse({"issuer": URL, "jwks_uri": f"{URL}/keys"})


def keys(request: Request) -> Response:
    return JSONResponse({"keys": [{**jwt.algorithms.ECAlgorithm.to_jwk(KEY.public_key(), True), "kid": KEY_ID}]})


def token(request: Request) -> Response:
    user, now = request.path_params["user"], int(time.time())
    claims = {
        "iss": URL,
        "aud": "storefront",
        "sub": user,
        "groups": GROUPS.get(user, []),
        "iat": now,
        "exp": now + 3600,
    }
    return PlainTextResponse(jwt.encode(claims, KEY, "ES256", {"kid": KEY_ID}))


if __name__ == "__main__":
    routes = [
        Route("/.well-known/openid-configuration", configuration),
        Route("/keys", keys),
        Route("/token/{user}", token),
    ]
    uvicorn.run(Starlette(routes=routes), port=PORT, log_level="warning")
