from nnunet_ext.progress import track


def test_a_log_gets_ten_plain_lines(capsys, monkeypatch):
    monkeypatch.setenv("TTY_INTERACTIVE", "0")
    assert list(track(range(50), "Working [on]", 50)) == list(range(50))
    assert capsys.readouterr() == ("", "".join(f"Working [on]: {done}/50\n" for done in range(5, 51, 5)))


def test_a_terminal_gets_a_bar(capsys, monkeypatch):
    for name, value in {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    assert list(track("abc", "Working [on]", 3)) == ["a", "b", "c"]
    shown = capsys.readouterr().err
    assert "Working [on]" in shown
    assert "3/3" in shown
    assert "\x1b[" in shown
