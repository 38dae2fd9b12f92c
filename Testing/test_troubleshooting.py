"""The troubleshooting page is headed by messages that the product really gives."""

import ast
import re
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]


def texts_in(source):
    """Each string, with … for the values of an f-string."""
    for node in ast.walk(ast.parse(source.read_text(encoding="utf-8"))):
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else "…" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def test_the_fixed_words_of_each_heading_occur_in_one_message():
    folders = ("deepaction", "DeepActionSeg", "DeepActionReg")
    texts = "\0".join(text for name in folders for path in (REPOSITORY / name).rglob("*.py") for text in texts_in(path))
    headings = re.findall(r"^### (.+)", (REPOSITORY / "docs/troubleshooting.md").read_text(encoding="utf-8"), re.M)
    assert len(headings) > 40
    assert [one for one in headings if not re.search("[^\0]*".join(map(re.escape, one.split("…"))), texts)] == []
