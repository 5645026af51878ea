"""Escaping of user text for Markdown, LaTeX and spreadsheets."""

import re
import unicodedata

from akaike.display.text import sanitize_text

# Characters that cannot be markup in their context are not escaped, so formulas stay legible.
_MARKDOWN_SPECIAL = re.compile(
    r"""[\\`\[\]<>|&$#@{}]
    | (?<!\ )[*~] | [*~](?!\ )
    | (?<![^\W_])_ | _(?![^\W_])
    | ^[-+=] | :(?=//) | (?<=www)\.""",
    re.VERBOSE | re.IGNORECASE,
)
_LIST_NUMBER = re.compile(r"^(\d+)([.)] )")

_GREEK_LETTERS = {
    "α": "alpha", "β": "beta", "γ": "gamma", "δ": "delta", "ε": "epsilon", "ζ": "zeta",
    "η": "eta", "θ": "theta", "ι": "iota", "κ": "kappa", "λ": "lambda", "μ": "mu", "ν": "nu",
    "ξ": "xi", "π": "pi", "ρ": "rho", "σ": "sigma", "τ": "tau", "υ": "upsilon", "φ": "phi",
    "χ": "chi", "ψ": "psi", "ω": "omega", "Δ": "Delta", "Σ": "Sigma", "Ω": "Omega",
}  # fmt: skip
_LATEX_ESCAPES = str.maketrans(
    {symbol: f"\\{symbol}" for symbol in "&%$#_{}"}
    # After a row terminator, LaTeX would parse a bracket or an asterisk as an option.
    | {symbol: f"{{{symbol}}}" for symbol in "[]*"}
    | {symbol: f"${symbol}$" for symbol in "<>|"}
    | {letter: f"$\\{name}$" for letter, name in _GREEK_LETTERS.items()}
    | {
        "\\": r"\textbackslash{}",
        "~": r"$\sim$",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        "−": "$-$",
    }
)


def escape_markdown(text: str) -> str:
    escaped = _MARKDOWN_SPECIAL.sub(r"\\\g<0>", sanitize_text(text).strip())
    return _LIST_NUMBER.sub(r"\1\\\2", escaped)


def escape_latex(text: str) -> str:
    return sanitize_text(text).translate(_LATEX_ESCAPES).replace("--", "-{}-")


def escape_spreadsheet(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    text = sanitize_text(text)
    is_formula = unicodedata.normalize("NFKC", text).lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula else text
