"""The fields that say what to measure with: the reference, the data and its preprocessing."""

from collections.abc import Callable
from typing import Any

from tensorlab._formats.photos import RESIZES
from tensorlab._runtime.preprocessing import USUAL_SCALINGS
from tensorlab._widgets.controls.files import unquoted
from tensorlab._widgets.controls.kit import Kit, set_options, show_if
from tensorlab._widgets.photos import parse_numbers, spell_numbers
from tensorlab._widgets.state import InspectorState

Then = Callable[[], object]


def sources_bar(kit: Kit, state: InspectorState) -> Any:
    def evaluate() -> None:
        state.evaluating.evaluate()
        state.set_tab("Evaluate")

    sources = state.sources
    labels = _path_field(
        kit, state, "Labels", sources.use_labels, "optional", lambda: None,
        lambda: sources.labels, lambda: sources.labels.path if sources.labels else None,
    )  # fmt: skip
    fields = [reference_field(kit, state), data_field(kit, state), labels]
    return kit.row([*fields, kit.button("Evaluate", evaluate, "primary")], "ruled", "sources")


def preprocessing_bar(kit: Kit, state: InspectorState) -> Any:
    sources = state.sources

    def numbers(part: str, position: int) -> Any:
        def shown() -> str:
            return spell_numbers(sources.photos.scaling[position] if sources.photos else None)

        def accept(text: str) -> None:
            if text != shown():
                sources.preprocess(**{part: parse_numbers(text)})
            state.forget_failure()

        return kit.field(
            part.title(), accept, part, "numbers", "spelling", shown=shown, topics=["measurements"],
            description=part.title(), tooltip="A sample is (pixel - mean) / std; white is 255",
        )  # fmt: skip

    def scale(name: str) -> None:
        if name:
            sources.preprocess(**USUAL_SCALINGS[name]._asdict())
            forget_entries()

    def forget_entries() -> None:
        state.entries.forget("Mean")
        state.entries.forget("Std")

    def show() -> None:
        show_if(photos := sources.photos, row)
        if photos is None:
            return forget_entries()
        name = next((name for name, each in USUAL_SCALINGS.items() if each == photos.scaling), "")
        other = [] if name else [("custom" if sources.data else "choose…", "")]
        set_options(usual, [*other, *zip(USUAL_SCALINGS, USUAL_SCALINGS, strict=True)], name)
        resize.value, bgr.value = photos.resize, photos.bgr
        return None

    usual = kit.input("Dropdown", scale, "scaling", description="Pixels")
    resize = kit.input(
        "Dropdown", lambda way: sources.preprocess(resize=way), "resize",
        description="Resize", options=RESIZES,
    )  # fmt: skip
    bgr = kit.input(
        "Checkbox",
        lambda is_on: sources.preprocess(bgr=is_on),
        "bgr",
        description="BGR",
        indent=False,
    )
    row = kit.row([usual, numbers("mean", 0), numbers("std", 1), resize, bgr], "ruled", "shaded")
    kit.follow(["measurements"], show)
    return row


def data_field(kit: Kit, state: InspectorState, then: Then = lambda: None) -> Any:
    sources = state.sources
    return _path_field(
        kit, state, "Data", sources.use_data, "photos/, .npy, .h5", then,
        lambda: sources.data or sources.photos, lambda: sources.data_path,
    )  # fmt: skip


def reference_field(kit: Kit, state: InspectorState, then: Then = lambda: None) -> Any:
    sources = state.sources
    return _path_field(
        kit, state, "Reference", sources.use_reference, "float model", then,
        lambda: sources.reference, lambda: sources.reference.path if sources.reference else None,
    )  # fmt: skip


def _path_field(
    kit: Kit,
    state: InspectorState,
    label: str,
    use: Callable[[str | None], None],
    hint: str,
    then: Then,
    given: Callable[[], object],
    path: Callable[[], str | None],
) -> Any:
    """An object from Python has no `path`, and an empty field leaves it in place."""

    def load(text: str) -> None:
        if unquoted(text) or path():
            use(unquoted(text) or None)
        state.forget_failure()

    def show() -> None:
        field.placeholder = "given in Python" if given() else hint

    field = kit.field(
        label, load, "source", label.lower(),
        shown=lambda: path() or "", topics=["measurements"], then=then, description=label,
    )  # fmt: skip
    kit.follow(["measurements"], show)
    return field
