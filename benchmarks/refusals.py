"""How long the API takes to refuse each request that is past a limit, and its memory at the end."""

import time

import psutil

from tests.fuzz.oversized import MIB, REQUESTS, prepare
from tests.support.platform import standalone


def main() -> None:
    with standalone(workers=0) as platform:
        prepare(platform)
        for name, (path, body, status, _) in REQUESTS.items():
            content, began = body(), time.perf_counter()
            assert platform.api.post(path, content=content).status_code == status, name
            print(f"{name:<34} {status} in {time.perf_counter() - began:.2f} s")
        print(f"the API then holds {psutil.Process(platform.server.pid).memory_info().rss / MIB:.0f} MiB")


if __name__ == "__main__":
    main()
