"""What marimo's stage needs of the inspector. The browser tests run it there."""

import re

import tensorlab as tl
from tensorlab._widgets.panels import MODEL_PANELS, TENSOR_PANELS


def test_the_stage_can_draw_every_kind_of_control(drive):
    driver = drive(tl.sample().inspect())
    for tab in MODEL_PANELS:
        driver.set("tabs", tab)
    for mode in TENSOR_PANELS:
        driver.set("modes", mode)

    def kinds(widget):
        return {widget._model_name}.union(*map(kinds, getattr(widget, "children", ())))

    drawn = set(re.findall(r"(\w+Model):", driver.ui._display_()._esm))
    assert kinds(driver.ui) - {"AnyModel"} == drawn


def test_a_closed_inspector_says_so():
    ui = tl.sample().inspect()
    stage = ui._display_()
    ui.close()
    assert stage.comm is None and ui._display_() == "<tensorlab inspector: closed>"
