"""Text and tables for Markdown and LaTeX. Whatever a user has named stays text."""

import re
from collections.abc import Sequence

Table = Sequence[Sequence[str]]  # the first row is the header
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "²": r"$^2$",
}


def markdown_text(text: str) -> str:
    """An underscore within a word has no effect, and stays as it is."""
    return re.sub(r"([\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(text.split()))


def markdown_table(table: Table) -> str:
    header, *rows = (f"| {' | '.join(map(markdown_text, row))} |" for row in table)
    return "\n".join([header, "|---" * len(table[0]) + "|", *rows])


def latex_text(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))


def latex_table(table: Table, caption: str) -> str:
    """It needs booktabs and adjustbox."""
    header, *rows = (" & ".join(map(latex_text, row)) + r" \\" for row in table)
    return "\n".join(
        [
            r"\begin{table}\centering",
            rf"\caption{{{latex_text(caption)}}}",
            r"\begin{adjustbox}{max width=\linewidth, max totalheight=0.85\textheight}",
            rf"\begin{{tabular}}{{{'l' * len(table[0])}}}",
            r"\toprule",
            header,
            r"\midrule",
            *rows,
            r"\bottomrule",
            r"\end{tabular}\end{adjustbox}",
            r"\end{table}",
        ]
    )
