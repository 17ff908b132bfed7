"""Bars and watchers."""

import itertools
import sys
from types import SimpleNamespace

import pytest

from tensorlab._compute import progress


def test_quick_work_is_quiet_and_slow_work_shows_one_bar(monkeypatch, capsys):
    def work():
        outer = progress.track(range(3), "Outer")
        return [list(progress.track(range(2), f"Inner{step}")) for step in outer]

    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert work() == [[0, 1]] * 3
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "_QUIET_SECONDS", -1)
    assert work() == [[0, 1]] * 3
    shown = capsys.readouterr().err
    assert "Outer" in shown
    assert "Inner1" not in shown


def test_a_log_gets_a_plain_line_every_half_minute(monkeypatch, capsys):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    assert list(progress.track(range(100), "Work")) == list(range(100))
    assert capsys.readouterr().err == "Work: 33 of 100\nWork: 63 of 100\nWork: 93 of 100\n"


def test_a_watcher_hears_each_step_and_can_cancel():
    heard = []

    def watcher(label, done, total):
        heard.append((done, total))
        if done == 2:
            raise KeyboardInterrupt

    with progress.watching(watcher), pytest.raises(KeyboardInterrupt):
        list(progress.track(range(5), "Work"))
    assert heard == [(0, 5), (1, 5), (2, 5)]
