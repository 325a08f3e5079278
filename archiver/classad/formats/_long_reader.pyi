from collections.abc import Callable
from typing import Any

def read_regular(text: str, is_secret: Callable[[str], bool]) -> tuple[dict[str, Any], list[str]] | None: ...
