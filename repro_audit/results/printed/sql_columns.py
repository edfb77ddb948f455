"""What a script's SQL says: which expressions fill which columns, and which tables it makes anew."""

import ast
import re
from collections.abc import Iterator

_CREATE = re.compile(r"create table (?:if not exists )?\W?(\w+)\W? ?\((.*)\)", re.IGNORECASE)
_INSERT = re.compile(r"into \W?(\w+)[\"`\]]? ?(?:\((.*?)\))? ?values ?\((.*)\)", re.IGNORECASE)
_DROP = re.compile(r"(?:drop\s+table\s+(?:if\s+exists\s+)?|or\s+replace\s+table\s+)\W?([\w.]+)", re.IGNORECASE)
_CONSTRAINT = re.compile(r"\s*(?:primary|foreign|unique|check|constraint)\b", re.IGNORECASE)


def inserted_cells(nodes: list[ast.AST]) -> Iterator[tuple[str, ast.expr]]:
    texts = (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    statements = (" ".join(part.split()) for text in texts if "(" in text for part in text.split(";"))
    tables = {match[1]: match[2] for match in map(_CREATE.search, statements) if match}
    for node in nodes:
        match node:
            case ast.Call(ast.Attribute(_, "execute"), [ast.Constant(str(text)), ast.Tuple(row) | ast.List(row)]):
                if not (match := _INSERT.search(" ".join(text.split()))):
                    continue
                listed = _split(match[2] or tables.get(match[1], ""))
                titles = [re.sub(r"\W", " ", each).split()[:1] for each in listed if not _CONSTRAINT.match(each)]
                filled = [title for title, value in zip(titles, _split(match[3]), strict=False) if value.strip() == "?"]
                if len(filled) == len(row) and not any(isinstance(cell, ast.Starred) for cell in row):
                    yield from ((title[0], cell) for title, cell in zip(filled, row, strict=True) if title)


def dropped_tables(nodes: list[ast.AST]) -> Iterator[str]:
    for node in nodes:
        match node:
            case ast.Constant(str(text)):
                yield from _DROP.findall(text)
            case ast.Call(ast.Attribute(_, "to_sql"), [ast.Constant(str(table)), *_], keywords):
                if any(isinstance(each.value, ast.Constant) and each.value.value == "replace" for each in keywords):
                    yield table


def _split(text: str) -> list[str]:
    """At the commas that are not in brackets."""
    return re.sub(r"\([^()]*\)", "", text).split(",")
