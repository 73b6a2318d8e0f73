"""A tag's `formula`. Python's parser reads it, and only the few forms below are taken from that; it is never run."""

import ast
import warnings
from collections.abc import Iterator, Mapping
from functools import cache

from msgspec import Struct

_LONGEST = 2000  # characters: the sum of a hundred meters fits
_DEEPEST = 200  # operations within each other
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_OF_ONE, _OF_SEVERAL = ("abs", "log10"), ("min", "max", "mean", "first")
_ALLOWED = f"a formula has numbers, tags, brackets, + - * / **, and {', '.join(_OF_SEVERAL + _OF_ONE)}"


class Operation(Struct, frozen=True):
    name: str
    operands: tuple["Expression", ...]


Expression = float | str | Operation  # a text is a tag's name


@cache
def parse_formula(text: str) -> Expression:
    if len(text) > _LONGEST:
        raise ValueError(f"it is over {_LONGEST:,} characters; give a part of it a tag of its own")
    source = text.replace("\n", " ").replace("\r", " ").strip()
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(source, mode="eval").body
        if b"#" in source.encode()[body.end_col_offset :]:  # the parser would drop all that follows it
            raise SyntaxError("it has a #")
        return _expression(body, source, _DEEPEST)
    except (RecursionError, MemoryError):
        raise ValueError("it is nested too deeply; give a part of it a tag of its own") from None
    except SyntaxError as error:
        raise ValueError(
            f"it cannot be read ({error.msg}); {_ALLOWED}. Put a tag's name in quotes unless it is one plain word"
        ) from None


def tags_in(expression: Expression) -> Iterator[str]:
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, Operation):
        for operand in expression.operands:
            yield from tags_in(operand)


def written(expression: Expression, names: Mapping[str, str]) -> str:
    """As a formula again, with other names for some of its tags."""
    if not isinstance(expression, Operation):
        return repr(names.get(expression, expression) if isinstance(expression, str) else expression)
    name, operands = expression.name, [written(operand, names) for operand in expression.operands]
    return f"({f' {name} '.join(operands)})" if name in _OPERATORS.values() else f"{name}({', '.join(operands)})"


def _expression(node: ast.expr, source: str, depth: int) -> Expression:
    if not depth:
        raise RecursionError

    def operation(name: str, *operands: ast.expr) -> Operation:
        return Operation(name, tuple(_expression(operand, source, depth - 1) for operand in operands))

    match node:
        case ast.Name():
            return ast.get_source_segment(source, node) or ""  # as it was typed: the parser respells letters like µ
        case ast.Constant(value=str(name)):
            return name
        case ast.Constant(value=int(number) | float(number)) if not isinstance(number, bool) and abs(number) < 1e300:
            return float(number)
        case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
            return operation("-" if isinstance(node.op, ast.USub) else "+", ast.Constant(0), node.operand)
        case ast.BinOp() if type(node.op) in _OPERATORS:
            return operation(_OPERATORS[type(node.op)], node.left, node.right)
        case ast.Call(func=ast.Name(id=name), args=[_, *more], keywords=[]) if name.lower() in _OF_ONE + _OF_SEVERAL:
            if more and name.lower() in _OF_ONE:
                raise ValueError(f"{name} takes one value")
            return operation(name.lower(), *node.args)
    hint = "; a power is written **" if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor) else ""
    raise ValueError(f"{(ast.get_source_segment(source, node) or '')[:60]!r} is not allowed; {_ALLOWED}{hint}")
