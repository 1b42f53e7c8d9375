"""What stands in for `eval` inside fairseq, which evaluates many settings, and takes them from checkpoints."""

import ast
from typing import Any

from fairseq_amr.errors import UserError

# Enough for what its flags take, such as "(0.9, 0.98)" and "[(512, 3)] * 20".
_ALLOWED = (
    *(ast.Expression, ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.Set, ast.Load),
    *(ast.UnaryOp, ast.USub, ast.UAdd, ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div),
)


def evaluate_literal(text: str) -> Any:
    if not isinstance(text, str):
        raise TypeError(f"{text!r} is not a string")  # as `eval` does; fairseq counts on it
    try:
        tree = ast.parse(text.strip(), mode="eval")
    except SyntaxError, ValueError:
        tree = None
    if tree is None or not all(isinstance(node, _ALLOWED) for node in ast.walk(tree)):
        raise UserError(f"The setting {text[:80]!r} should hold plain values, such as numbers. It was not run as code.")
    return eval(compile(tree, "<setting>", "eval"), {"__builtins__": {}})
