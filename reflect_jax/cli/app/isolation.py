"""Isolates the app from other web pages in the same browser."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK_NAMES = ("127.0.0.1", "localhost")
RESPONSE_HEADERS = {
    # The page cannot contact another origin, and another origin cannot embed the page or its images.
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class SameOriginMiddleware:
    """Rejects requests that another origin initiated, and adds `RESPONSE_HEADERS`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(RESPONSE_HEADERS)
            await send(message)

        app = self._app if _is_allowed(scope) else PlainTextResponse("cross-origin request", 403)
        await app(scope, receive, send_with_headers)


def _is_allowed(scope: Scope) -> bool:
    headers = Headers(scope=scope)
    host = headers.get("host", "")
    origin = f"http://{host}"
    return (
        host.partition(":")[0] in LOOPBACK_NAMES  # Under DNS rebinding, a foreign page has the same origin.
        and headers.get("origin", origin) == origin
        # A GET request carries no Origin. A link to the page itself is harmless.
        and (scope["path"] == "/" or headers.get("sec-fetch-site", "none") in ("same-origin", "none"))
    )
