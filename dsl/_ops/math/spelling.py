"""How the user wrote the operands of the call in progress, so that a repair can quote them."""

import ast
import inspect
import linecache

from dsl._compat.frames import user_frame


def matmul_operands() -> tuple[str, str]:
    """`("x", "self.w")` while `x @ self.w` or `matmul(x, self.w)` runs, and the parameters' names otherwise."""
    match _running_expression():
        case ast.BinOp(left, ast.MatMult(), right) | ast.Call(
            ast.Name("matmul") | ast.Attribute(_, "matmul"), [left, right]
        ):
            return _quote(left, "x1"), _quote(right, "x2")
    return "x1", "x2"


def _running_expression() -> ast.expr | None:
    frame = user_frame()
    span = frame and inspect.getframeinfo(frame, context=0).positions
    if frame is None or span is None or span.lineno is None:
        return None
    lines = [line.encode() for line in linecache.getlines(frame.f_code.co_filename)[span.lineno - 1 : span.end_lineno]]
    if not lines:
        return None
    # Columns count bytes.
    lines[-1] = lines[-1][: span.end_col_offset]
    lines[0] = lines[0][span.col_offset :]
    try:
        return ast.parse(b"(" + b"".join(lines) + b")", mode="eval").body
    except SyntaxError:
        return None


def _quote(operand: ast.expr, fallback: str) -> str:
    """An operand's text, if it is short and `.T` can follow it."""
    text = ast.unparse(operand)
    return text if isinstance(operand, ast.Name | ast.Attribute | ast.Subscript) and len(text) <= 30 else fallback
