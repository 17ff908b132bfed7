"""JSON that people may have edited: plans, configs, tables and the descriptions of dumps."""

import json
from typing import Any

from tensorlab._core.errors import FormatError
from tensorlab._core.limits import MAX_JSON_DEPTH


def parse_json(text: str | bytes) -> Any:
    """The document. A complaint names the place in it, and leaves the file's name to the caller."""
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats)
    except FormatError:
        raise
    except json.JSONDecodeError as error:
        raise FormatError(
            f"it is not valid JSON at line {error.lineno}, column {error.colno} "
            f"({error.msg}): check the commas and quotes there, and remove any comments"
        ) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FormatError(f"it is not UTF-8 text (see line {line}): save it as UTF-8") from None
    except RecursionError:
        raise _too_deep() from None
    except ValueError:
        raise FormatError("it has a number with thousands of digits") from None
    _check_depth(document)
    return document


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise FormatError(f"{name!r} is given twice in one object: keep one")
        found[name] = value
    return found


def _check_depth(document: Any) -> None:
    level = [document]
    for _ in range(MAX_JSON_DEPTH + 1):
        if not (level := [item for item in level if isinstance(item, dict | list)]):
            return
        level = [v for item in level for v in (item.values() if isinstance(item, dict) else item)]
    raise _too_deep()


def _too_deep() -> FormatError:
    return FormatError(f"it is nested beyond the limit of {MAX_JSON_DEPTH} levels")
