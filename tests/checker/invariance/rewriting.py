"""Rewrites of the files of one folder, each from a list of sources to another."""

import ast
import builtins
import inspect
import io
import itertools
import re
import tokenize

import jaxtyping

from dsl import nn

REMARKS = ("shape", "print(x.shape)", "abs(x)", "as in the log.", "assert len(x) == ndim", "except: raise", "mask, key")
WORD = re.compile(r"(?<![\w.])[^\W\d]\w*")
OPTIONS_WITH_DIMENSIONS = ("where", "independent", "causal")


def reformat(sources):
    """Drop the comments, respell the literals, and break the line after each bracket and comma that allows it."""
    return [_spread(ast.unparse(ast.parse(source)) + "\n") for source in sources]


def _spread(source):
    breaks, depth, strings = [], 0, 0
    for token in _tokens(source):
        strings += {"FSTRING_START": 1, "FSTRING_END": -1}.get(tokenize.tok_name[token.type], 0)
        if token.type == tokenize.OP and not strings:
            depth += (token.string in ("(", "[", "{")) - (token.string in (")", "]", "}"))
            if depth and token.string in ("(", "[", ","):
                breaks.append((token.end, "\n  "))
    return _insert(source, breaks)


def add_comments(sources):
    """Put words that a search of the text might look for at the end of every line."""
    return [_insert(source, list(zip(_bare_line_ends(source), _remarks(), strict=False))) for source in sources]


def _remarks():
    return (f"  # {' '.join(REMARKS[n:] + REMARKS[:n])}" for n in itertools.cycle(range(len(REMARKS))))


def _bare_line_ends(source):
    pairs = itertools.pairwise(_tokens(source))
    return [end.start for last, end in pairs if end.string == "\n" and last.type != tokenize.COMMENT]


def _tokens(source):
    return tokenize.generate_tokens(io.StringIO(source).readline)


def _insert(source, insertions):
    lines = source.split("\n")
    for (row, column), text in reversed(insertions):
        lines[row - 1] = lines[row - 1][:column] + text + lines[row - 1][column:]
    return "\n".join(lines)


def rename_locals(sources):
    """Parameters keep their names, which are part of a signature."""
    trees = [ast.parse(source) for source in sources]
    for tree in trees:
        scopes = [tree, *(node for node in tree.body if isinstance(node, ast.ClassDef))]
        functions = [node for scope in scopes for node in scope.body if isinstance(node, ast.FunctionDef)]
        outer = [
            node for scope in scopes for node in scope.body if not isinstance(node, ast.FunctionDef | ast.ClassDef)
        ]
        shared = {*dir(builtins), *_bound_otherwise(tree, ast.alias | ast.FunctionDef | ast.ClassDef)}
        shared |= {name for node in outer if not isinstance(node, ast.AnnAssign) for name in _stored(node)}
        for function in functions:
            kept = shared | _bound_otherwise(function, ast.arg | ast.Global | ast.ExceptHandler | ast.MatchAs)
            kept |= {name for node in _nodes(function, ast.ClassDef) for name in _stored(node)}
            new = _new_names(_stored(function) - kept, "local")
            for node in _nodes(function, ast.Name):
                node.id = new.get(node.id, node.id)
    return [ast.unparse(tree) + "\n" for tree in trees]


def _nodes(tree, kind):
    return [node for node in ast.walk(tree) if isinstance(node, kind)]


def _stored(tree):
    return {node.id for node in _nodes(tree, ast.Name) if isinstance(node.ctx, ast.Store)}


def _bound_otherwise(tree, kinds):
    fields = (
        getattr(node, field, None) for node in _nodes(tree, kinds) for field in ("arg", "name", "asname", "names")
    )
    return {name for field in fields if field for name in ([field] if isinstance(field, str) else field)}


def _new_names(names, stem):
    """They sort in the opposite order to the old ones."""
    return {name: f"{stem}{index:03}" for index, name in enumerate(sorted(names, reverse=True))}


def rename_dimensions(sources):
    """A dimension keeps its name if an `int` parameter or field shares it, or a layer of `dsl.nn` that is in use."""
    trees = [ast.parse(source) for source in sources]
    names = {name for tree in trees for shape in _shapes(tree) for name in WORD.findall(shape.value)} - {"_"}
    for tree in trees:
        names -= _sizes_by_value(tree)
        if any(node.id == "nn" for node in _nodes(tree, ast.Name)) or "dsl.nn" in ast.unparse(tree):
            layers = (ast.parse(inspect.getsource(getattr(nn, layer))) for layer in nn.__all__)
            names -= {name for layer in layers for name in WORD.findall(ast.unparse(layer))}
    new = _new_names(names, "axis")
    for tree in trees:
        texts, keywords = _mentions(tree)
        for text in {*_shapes(tree), *texts}:
            text.value = WORD.sub(lambda word: new.get(word[0], word[0]), text.value)
        for keyword in keywords:
            keyword.arg = new.get(keyword.arg, keyword.arg)
    return [ast.unparse(tree) + "\n" for tree in trees]


def _is_text(node):
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _last_name(node):
    return ast.unparse(node).rpartition(".")[2]


def _shapes(tree):
    pairs = (node for node in _nodes(tree, ast.Subscript) if isinstance(node.slice, ast.Tuple) and node.slice.elts)
    return [p.slice.elts[-1] for p in pairs if _last_name(p.value) in dir(jaxtyping) and _is_text(p.slice.elts[-1])]


def _sizes_by_value(tree):
    entries = [(node.arg, node.annotation) for node in _nodes(tree, ast.arg)]
    entries += [(ast.unparse(node.target), node.annotation) for node in _nodes(tree, ast.AnnAssign)]
    ints = {name for name, annotation in entries if annotation and re.search(r"\bint\b", ast.unparse(annotation))}
    constructors = (node for node in _nodes(tree, ast.FunctionDef) if node.name == "__init__")
    braces = (part for shape in _shapes(tree) for part in re.findall(r"\{.*?\}", shape.value))
    return ints.union(*(_bound_otherwise(node, ast.arg) for node in constructors), *map(WORD.findall, braces))


def _mentions(tree):
    """The strings and keywords, outside annotations, that name dimensions."""
    texts, keywords = [], []
    for call in _nodes(tree, ast.Call):
        name, strings = _last_name(call.func), list(filter(_is_text, call.args))
        if name in ("dims", "rearrange", "expect", "within") or ast.unparse(call.func) == "dsl.einsum":
            texts += [*strings, *(keyword.value for keyword in call.keywords if _is_text(keyword.value))]
            keywords += call.keywords
        elif name in ("typed", "jit", "record"):
            values = (keyword.value for keyword in call.keywords if keyword.arg in OPTIONS_WITH_DIMENSIONS)
            texts += [node for value in values for node in ast.walk(value) if _is_text(node)]
        else:  # the pattern of a reduction, as in "batch [time]"
            texts += [text for text in strings if re.fullmatch(r"[\w .]*(\[[\w .]+\][\w .]*)+", text.value)]
    return texts, keywords


def all_at_once(sources):
    return add_comments(reformat(rename_locals(rename_dimensions(sources))))
