"""The options of custom operators, which are FlexBuffers by convention."""

from typing import Any

from tensorlab._core.limits import MAX_OPTION_DEPTH

_SHOWN_BYTES = 64


def decode_custom_options(raw: bytes) -> dict[str, Any]:
    """The map in `raw`, JSON-ready. Anything else is described by its size and first bytes."""
    from flatbuffers import flexbuffers

    allowance = 4 * len(raw) + 64  # offsets can be shared, so a few bytes can spell a huge tree

    def spend(amount: int) -> None:
        nonlocal allowance
        allowance -= amount + 1
        if allowance < 0:
            raise OverflowError

    def plain(ref: Any, depth: int) -> Any:
        if depth > MAX_OPTION_DEPTH:
            raise OverflowError
        if ref.IsMap:
            spend(len(entries := ref.AsMap))
            pairs = ((entries.Keys[at], entries.Values[at]) for at in range(len(entries)))
            return {plain(key, depth): plain(value, depth + 1) for key, value in pairs}
        if ref.IsVector or ref.IsTypedVector or ref.IsFixedTypedVector:
            kind = "" if ref.IsVector else "Typed" if ref.IsTypedVector else "FixedTyped"
            spend(len(items := getattr(ref, f"As{kind}Vector")))
            return [plain(items[at], depth + 1) for at in range(len(items))]
        if ref.IsString or ref.IsBlob:
            spend(len(content := ref.AsStringBytes if ref.IsString else ref.AsBlob))
            return _text_or_summary(bytes(content))
        spend(len(ref.AsKey) if ref.IsKey else 0)
        return ref.Value

    try:
        if (root := flexbuffers.GetRoot(raw)).IsMap:
            return dict(plain(root, 0))
    except Exception:  # the library checks nothing, so foreign bytes raise almost anything
        pass
    return _summary(raw)


def _text_or_summary(raw: bytes) -> str | dict[str, Any]:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return _summary(raw)


def _summary(raw: bytes) -> dict[str, Any]:
    return {"nbytes": len(raw), "hex": raw[:_SHOWN_BYTES].hex()}
