"""Rewrites the table of draws in api.md from their declarations. Run it after adding or changing one."""

import inspect
import re
from pathlib import Path

from tvm_random.ops import DRAWS

PAGE = Path(__file__).with_name("api.md")


def row(name, draw):
    parameters = inspect.signature(draw.function).parameters.values()
    own = [p.replace(annotation=p.empty) for p in parameters if p.name not in ("engine", "offset")]
    signature = str(inspect.Signature(own)).replace("'", '"')
    summary = " ".join(inspect.getdoc(draw.function).partition(">>>")[0].split()).replace("**", r"\*\*")
    return f"| `{name}{signature}` | {summary} |\n"


def updated(text):
    def table(match):
        rows = [row(name, draw) for name, draw in sorted(DRAWS.items()) if draw.op.kind == match[1]]
        return f"<!-- {match[1]} -->\n| function | result |\n|---|---|\n{''.join(rows)}"

    return re.sub(r"<!-- (draw|routine) -->\n(?:\|.*\n)*", table, text)


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text()))
