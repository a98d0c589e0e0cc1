"""Control characters in users' names never reach the terminal raw."""

import logging
import subprocess
import sys
import unicodedata
from pathlib import Path

from ordinal_rcnn.cli import main
from ordinal_rcnn.structures.wording import escape_controls

WEIGHTS = f"--weights={Path(__file__).parent / 'released/ffd7e59/calibrated.onnx'}"
NAME, SHOWN = "세차\x1b[2J\r\x9b\u202e", r"세차\x1b[2J\r\x9b\u202e"


def test_every_control_but_tab_and_newline_is_escaped_and_text_is_not():
    escaped = escape_controls("".join(map(chr, range(0x3000))))
    assert {each for each in escaped if unicodedata.category(each) == "Cc"} == {"\t", "\n"}
    text = "C:\\vans\\12가 3456 a\u200cb.jpg"
    assert escape_controls(text) == text


def test_results_errors_and_log_lines_are_escaped(tmp_path, capsys, caplog):
    (tmp_path / "photos").mkdir()
    (tmp_path / f"photos/{NAME}.jpg").write_bytes(b"broken")
    words = ["predict", WEIGHTS, f"--output={tmp_path / NAME}"]
    assert main([*words, f"--input={tmp_path / 'photos'}"]) == 1
    assert main([*words, f"--input={tmp_path / NAME}.png"]) == 2
    try:
        raise ValueError(NAME)
    except ValueError:
        logging.getLogger("another.library").exception("Cannot read %s", NAME)
    for text in (*capsys.readouterr(), caplog.text):
        assert SHOWN in text and "\x1b[2J" not in text and "\r" not in text


def test_a_traceback_is_escaped():
    code = (
        "import ordinal_rcnn.cli as c\n"
        f"def fail(_): raise ValueError({NAME!a})\n"
        "c.build_app = fail; c.main([])"
    )
    done = subprocess.run([sys.executable, "-X", "utf8", "-c", code], capture_output=True)
    assert done.returncode == 1 and done.stderr.decode().endswith(f"ValueError: {SHOWN}\n")
