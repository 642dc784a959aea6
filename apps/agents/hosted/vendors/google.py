"""This is the client for Google's Gemini API."""

import mimetypes
import ssl
from urllib.parse import urlsplit

import httpx2
from google import genai
from google.genai.types import HttpOptions, HttpRetryOptions
from pydantic_ai.messages import ImageUrl, UploadedFile, UserContent
from pydantic_ai.models import Model
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.providers.google import GoogleProvider

from apps.agents.hosted.completion import Rejected
from apps.agents.hosted.vendors import NO_KEY, Client
from ctxmesh.specs.modelroute import ModelSettings

_VERSIONS = ("v1beta", "v1alpha", "v1")
# The library reads the certificate store for each of three clients of its own, none of which is ever used.
_UNUSED_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class GoogleClient(Client):
    default_base = "https://generativelanguage.googleapis.com"

    def connect(self, base: str, settings: ModelSettings, http: httpx2.AsyncClient) -> Model:
        version = next((each for each in _VERSIONS if base.endswith(f"/{each}")), _VERSIONS[0])
        options = HttpOptions(
            base_url=base.removesuffix(f"/{version}"),
            api_version=version,
            httpx_async_client=http,
            client_args={"verify": _UNUSED_TLS, "trust_env": False},
            async_client_args={"ssl": _UNUSED_TLS},
            retry_options=HttpRetryOptions(attempts=1),
            extra_body=settings.extra_body or None,
        )
        sdk = genai.Client(vertexai=False, api_key=NO_KEY, http_options=options)
        return GoogleModel(self.provider.model, provider=GoogleProvider(client=sdk))

    @staticmethod
    def key_header(key: str) -> dict[str, str]:
        return {"X-Goog-Api-Key": key}

    def link_image(self, image: ImageUrl) -> UserContent:
        """Return the image as a file for Google to fetch. The library would fetch an `ImageUrl` from the worker."""
        if not image.url.startswith("https://"):
            raise Rejected("takes an image_url only as an https:// URL or a data: URL")
        media_type = mimetypes.guess_type(urlsplit(image.url).path)[0] or ""
        return UploadedFile(image.url, "google", media_type=media_type if "image/" in media_type else "image/jpeg")
