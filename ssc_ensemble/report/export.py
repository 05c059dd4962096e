"""Tables as CSV and LaTeX, with every cell kept as text."""

import pandas as pd

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}"}
    | {"ε": r"$\varepsilon$", "θ": r"$\theta$", "η": r"$\eta$", "±": r"$\pm$", "∞": r"$\infty$"}
    | {"κ": r"$\kappa$", "√": r"$\surd$", "†": r"\dag{}", "−": "$-$"}
)
# A spreadsheet runs a cell that starts like this as a formula. A plain number is harmless.
_FORMULA = r"^(?![-+]?[\d.]+(e[-+]?\d+)?%?$)(?=[=+\-@\t\r])"


def to_csv(table: pd.DataFrame, header: bool = True) -> str:
    return table.astype(str).replace(_FORMULA, "'", regex=True).to_csv(index=False, header=header)


def to_latex(table: pd.DataFrame) -> str:
    """A booktabs `tabular`."""

    def escape(text: object) -> str:
        return str(text).translate(_LATEX)

    return table.map(escape).rename(columns=escape).style.hide().to_latex(hrules=True)
