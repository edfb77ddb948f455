"""Rewrites a module's syntax tree so that everything that can compute passes through the hooks, `H` here.

    y = np.exp(x.T * 2)      y = H.after(H.before(np.exp, H.mul(H.source(x).T, 2))())
    y[i] += z                H.updated(y)[i] += z
    for a, b in rows:        for a, b in H.each((None, None), rows):

`before` returns the call without making it, and a hook that returns its argument stands in front of each subscript and
attribute. So other libraries still find the user's frame right above their own, as logging and `namedtuple` need.
Line numbers stay as they are, and no variable is added.
"""

import ast
from typing import Any

# A name that ends with two underscores is not mangled in a class.
HOOKS = "__repro_shadow__"

# The functions of the `operator` module.
BINARY = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
}
IN_PLACE: dict[type[ast.AST], str] = {node: "i" + name.rstrip("_") for node, name in BINARY.items()}
COMPARISONS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"}
UNARY = {ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"}

_BUILTINS_LEFT_ALONE = {"super", "len", "range", "isinstance", "issubclass", "type", "locals", "globals", "hasattr"}
# Fields whose expressions are no computation, or have to keep their form.
_SKIPPED_FIELDS = {"annotation", "returns", "type_params", "pattern", "decorator_list", "bases"}

_LOOKUPS = (ast.Name, ast.Attribute, ast.Subscript)
# The fields of an expression whose values it passes on without copying them.
_MEMBERS: dict[type[ast.AST], tuple[str, ...]] = {
    **dict.fromkeys((ast.Attribute, ast.Subscript, ast.DictComp), ("value",)),
    **dict.fromkeys((ast.List, ast.Tuple), ("elts",)),
    ast.Dict: ("values",),
    ast.ListComp: ("elt",),
    ast.IfExp: ("body", "orelse"),
}
# Functions and methods whose result can share memory with their first argument.
_NO_COPIES = frozenset(
    """
    asarray asanyarray ascontiguousarray as_tensor from_numpy ravel reshape view flatten squeeze transpose detach cpu to
    float contiguous numpy state_dict parameters named_parameters list tuple dict get
    """.split()  # noqa: SIM905
)

# How a target unpacks its value: None for a name, and a tuple of patterns for several targets.
Pattern = tuple["Pattern", ...] | None


def rewritten(tree: ast.Module) -> ast.Module:
    _Rewriter(tree).visit(tree)
    # As a global of the module, the hooks go along with a function that is pickled by value.
    start = sum(isinstance(node, ast.ImportFrom) and node.module == "__future__" for node in tree.body)
    start += ast.get_docstring(tree, clean=False) is not None
    tree.body.insert(start, ast.Assign([ast.Name(HOOKS, ast.Store())], ast.Name(HOOKS, ast.Load())))
    return ast.fix_missing_locations(tree)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, tree: ast.Module) -> None:
        nodes = list(ast.walk(tree))
        assigned = {x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
        assigned |= {x.arg for x in nodes if isinstance(x, ast.arg)}
        assigned |= {x.asname or x.name for y in nodes if isinstance(y, ast.ImportFrom) for x in y.names}
        functions = [x for x in nodes if isinstance(x, ast.FunctionDef)]
        # Calls of the module's own functions stay direct, so that deep recursion needs no more of the C stack.
        self._methods = {x.name for x in functions} - {x.name for x in functions if x.decorator_list}
        methods = {id(x) for y in nodes if isinstance(y, ast.ClassDef) for x in y.body}
        self._direct = (self._methods & {x.name for x in functions if id(x) not in methods}) - assigned
        self._direct |= _BUILTINS_LEFT_ALONE - assigned
        imports = (x for y in nodes if isinstance(y, ast.Import) for x in y.names)
        self._modules = {x.asname or x.name.partition(".")[0] for x in imports} - assigned

    def generic_visit(self, node: ast.AST) -> Any:
        for name, value in ast.iter_fields(node):
            if name in _SKIPPED_FIELDS:
                continue
            if isinstance(value, ast.AST):
                setattr(node, name, self.visit(value))
            elif isinstance(value, list):
                value[:] = [self.visit(x) if isinstance(x, ast.AST) else x for x in value]
        return node

    def visit_TypeAlias(self, node: ast.AST) -> ast.AST:
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        if _is_literal(node):
            return node
        return _hook(BINARY[type(node.op)], node, self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if type(node.op) not in UNARY or _is_literal(node):
            return self.generic_visit(node)
        return _hook(UNARY[type(node.op)], node, self.visit(node.operand))

    def visit_Compare(self, node: ast.Compare) -> Any:
        self.generic_visit(node)
        # `a < x < b` becomes two comparisons, if evaluating `x` twice is harmless.
        repeatable = all(isinstance(x, ast.Name | ast.Constant) for x in node.comparators[:-1])
        if not (repeatable and all(type(op) in COMPARISONS for op in node.ops)):
            return node
        pairs = zip(node.ops, [node.left, *node.comparators], node.comparators, strict=False)
        parts: list[ast.expr] = [_hook(COMPARISONS[type(op)], node, left, right) for op, left, right in pairs]
        return parts[0] if len(parts) == 1 else ast.copy_location(ast.BoolOp(ast.And(), parts), node)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        target, node.value = node.target, self.visit(node.value)
        if not isinstance(target, ast.Name):
            self.generic_visit(target)
            target.value = _hook("updated", target, target.value)
            return node
        # Python appends to a string without copying it only while one variable holds it.
        if isinstance(node.value, ast.JoinedStr) or isinstance(getattr(node.value, "value", None), str):
            return node
        value = _hook(IN_PLACE[type(node.op)], node, ast.Name(target.id, ast.Load()), node.value)
        return ast.copy_location(ast.Assign([target], value), node)

    def visit_Subscript(self, node: ast.Subscript | ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        node.value = _hook("source" if isinstance(node.ctx, ast.Load) else "target", node, node.value)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        return node if isinstance(node.ctx, ast.Load) and self._is_in_module(node) else self.visit_Subscript(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        function = node.func
        visit = self._visit_kept if getattr(function, "attr", "") == "append" else self.visit
        node.args, node.keywords = list(map(visit, node.args)), list(map(self.visit, node.keywords))
        # A method is looked up as it is, since the hooks find its object in it.
        node.func = self.generic_visit(function) if isinstance(function, ast.Attribute) else self.visit(function)
        if isinstance(function, ast.Name) and function.id in self._direct:
            return node
        if isinstance(function, ast.Attribute):
            if getattr(function.value, "id", "") == "self" and function.attr in self._methods:
                return node
            # In a chain of methods over several lines, each call is on the line of its name.
            if function.end_lineno and function.end_lineno != node.lineno:
                node.lineno, node.col_offset = function.end_lineno, 0
        call = _hook("before", node, node.func, *node.args)
        call.keywords = node.keywords
        return _hook("after", node, ast.copy_location(ast.Call(call, [], []), node))

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        self.generic_visit(node)
        node.value = _hook("shown", node.value, node.value)
        return node

    def visit_Starred(self, node: ast.Starred) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = _hook("each", node, ast.Constant(None), node.value)
        return node

    def visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        if not getattr(node, "is_async", False):
            node.iter = _hook("each", node.iter, _pattern_of(node.target), node.iter)
        return node

    visit_comprehension = visit_For

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        node.targets, node.value = list(map(self.visit, node.targets)), self._visit_kept(node.value)
        if len(node.targets) == 1 and isinstance(node.targets[0], ast.Tuple | ast.List):
            node.value = _hook("unpacked", node.value, _pattern_of(node.targets[0]), node.value)
        return node

    def visit_Return(self, node: ast.Return | ast.Yield) -> ast.AST:
        self.generic_visit(node)
        if node.value is not None:
            node.value = _hook("returned", node.value, node.value)
        return node

    visit_Yield = visit_Return

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        self.generic_visit(node)
        node.body = _hook("returned", node.body, node.body)
        return _hook("defined", node, node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        self.generic_visit(node)
        if any(isinstance(x, ast.Global | ast.Nonlocal) for x in ast.walk(node)):
            start = int(ast.get_docstring(node, clean=False) is not None)
            node.body.insert(start, ast.copy_location(ast.Expr(_hook("has_effects", node)), node))
        node.decorator_list.append(_hook("defined", node).func)
        return node

    def _visit_kept(self, node: ast.expr) -> Any:
        """For a value that is stored."""
        if not self._may_alias(node):
            return self.visit(node)
        return _hook("kept" if isinstance(node, _LOOKUPS) else "kept_all", node, self.visit(node))

    def _may_alias(self, node: ast.expr) -> bool:
        """Whether it can give an array that exists already, or a view of one, or a container of those."""
        if isinstance(node, ast.Call):
            function = node.func
            is_method = isinstance(function, ast.Attribute) and not self._is_in_module(function)
            owners = [function.value] if is_method else node.args[:1]  # type: ignore[attr-defined]
            name = getattr(function, "attr", getattr(function, "id", ""))
            return name in _NO_COPIES and any(map(self._may_alias, owners))
        fields = _MEMBERS.get(type(node), ())
        parts = [getattr(node, name) for name in fields]
        members = [x for part in parts for x in (part if isinstance(part, list) else [part])]
        return isinstance(node, ast.Name) or any(map(self._may_alias, members))

    def _is_in_module(self, node: ast.expr) -> bool:
        """`np.pi` is. `config.table.values` may not be."""
        return isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in self._modules


def _hook(name: str, at: ast.AST, *arguments: ast.expr) -> ast.Call:
    function = ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load())
    # Python gives a method call the line on which the method's name ends.
    function.lineno = function.end_lineno = at.lineno  # type: ignore[attr-defined]
    function.col_offset = function.end_col_offset = at.col_offset  # type: ignore[attr-defined]
    return ast.copy_location(ast.Call(function, list(arguments), []), at)


def _is_literal(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_literal(node.right) and _is_literal(node.left)
    return _is_literal(node.operand) if isinstance(node, ast.UnaryOp) else isinstance(node, ast.Constant)


def _pattern_of(target: ast.expr) -> ast.Constant:
    def pattern(node: ast.expr) -> Any:
        return tuple(map(pattern, node.elts)) if isinstance(node, ast.Tuple | ast.List) else None

    return ast.Constant(pattern(target))
