import shlex

from timm_sebow.config.base import command_line


def test_a_printed_command_can_be_pasted_into_a_shell():
    line = command_line({"data": "Ada's photos", "topology": "[[0],[0,0]]", "exits": [[1, 0]], "width": [8, 16]})
    assert line.endswith("--topology '[[0],[0,0]]' --exits '[[1,0]]' --width 8 16")
    assert shlex.split(line)[:2] == ["--data", "Ada's photos"]
