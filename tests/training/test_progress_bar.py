from nnunet_ext.training.progress_bar import training_bar


def shown(capsys):
    with training_bar(visible=True) as show:
        show(0.25, 60, "step 7")
    return "".join(capsys.readouterr())


def test_a_terminal_sees_the_time_remaining(capsys, monkeypatch):
    for name, value in {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "TERM": "xterm", "COLUMNS": "120"}.items():
        monkeypatch.setenv(name, value)
    assert "0:03:00 remaining, step 7" in shown(capsys)


def test_a_log_file_sees_no_bar(capsys, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    assert shown(capsys) == ""
