"""The tables that commands print."""

from deployments.cli.output import table


def test_a_table_lines_up_and_cannot_steer_the_terminal():
    rows = [["模型", 0], ["a\nb", None], ["\x1b[2J", "[bold]"]]
    assert table(rows) == "模型     0\na b      -\n\\x1b[2J  [bold]"
