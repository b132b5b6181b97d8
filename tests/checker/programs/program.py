"""A random program: its source, and the objects that the source defines."""

import contextlib
import dataclasses
import functools
import linecache
import re

from tests.checker.programs.grammar import DECORATOR, IMPORTS, RESULTS, Element, Feature

PARAMETERS = {"x": "a b", "y": "b c", "z": "a"}

METHOD = """\
@{record}
class Parent:
    gain: {scalar}

    def finish(self, x):
        return x

{method}

@{record}
class Child(Parent):
    def finish(self, x):
        return {override}
"""


@dataclasses.dataclass(frozen=True)
class Program:
    is_plain: bool
    element: Element
    features: tuple[Feature, ...]
    wrapper: str
    """`dsl.typed`, `dsl.jit`, `jax.jit` or nothing."""
    where: str = ""
    decorator: tuple[str, str] | None = None
    is_decorated_last: bool = False
    override: str | None = None
    """If there is one, the program is an instance of a subclass."""
    body: tuple[str, ...] = ()
    container: str = "array"
    result_element: Element | None = None
    result_shape: str = "..."

    @property
    def kind(self):
        return "Array" if self.is_plain else "Tensor"

    @property
    def is_typed(self):
        return self.wrapper.startswith("dsl.")

    @property
    def choices(self):
        return (self.element.choice, *(choice for feature in self.features for choice in feature.choices))

    def spell(self, text):
        text = text if isinstance(text, str) else text[self.is_plain]
        return re.sub(r"<([\w*+ ]*)>", lambda shape: self.element.of(shape[1], self.kind), text)

    @property
    def parameters(self):
        arrays = [f"{name}: <{shape}>" for name, shape in PARAMETERS.items()]
        more = sorted((self.spell(f.declaration) for f in self.features), key=lambda text: text.startswith("**"))
        star = ["*"] if more and not more[0].startswith("**") else []
        return ", ".join([*map(self.spell, arrays), *star, *more])

    @property
    def preamble(self):
        library = "jnp" if self.is_plain else "dsl"
        return f"{IMPORTS}lib = {library}\n" + "".join(self.spell(feature.definitions) for feature in self.features)

    @functools.cached_property
    def source(self):
        """It reads `PROVES`, which says whether a first call is preceded by a proof."""
        annotation, returned = RESULTS[self.container]
        result = annotation.format(self.result_element.of(self.result_shape, self.kind))
        wrapper = f"{self.wrapper}(where={self.where!r}, prove=PROVES)" if self.is_typed else self.wrapper
        decorators = [wrapper, "adapted" if self.decorator else ""][:: -1 if self.is_decorated_last else 1]
        last = self.body[-1].partition(" =")[0]
        body = [
            "(a, b), c = x.shape, y.shape[1]",
            *([f"assert {self.where}"] if self.where and not self.is_typed else []),
            *self.body,
            "return " + returned.format(f"self.finish({last})" if self.override else last),
        ]
        name = "__call__(self, " if self.override else "program("
        lines = [*(f"@{d}" for d in decorators if d), f"def {name}{self.parameters}) -> {result}:"]
        lines += [f"    {line}" for line in body]
        if self.override:
            record = "dsl.record" if self.wrapper else "dataclasses.dataclass"
            method = "\n".join(f"    {line}" for line in lines)
            return METHOD.format(record=record, scalar=self.spell("<>"), method=method, override=self.override)
        before, after = self.decorator or ("", "")
        return (DECORATOR.format(before=before, after=after) if self.decorator else "") + "\n".join(lines) + "\n"

    @property
    def module(self):
        return f"{self.preamble}PROVES = True\n{self.source}"

    def names(self):
        return dict(_run_preamble(self.preamble))

    @contextlib.contextmanager
    def defined(self):
        """The program's names with proofs on, and with them off."""
        code = _compile(self.source, "<program>")
        both = [self.names() | {"PROVES": proves} for proves in (True, False)]
        try:
            for names in both:
                exec(code, names)
            yield both
        finally:
            del linecache.cache[code.co_filename]

    def gate(self):
        """A function that does nothing but check the program's arguments."""
        names = self.names()
        exec(f"@dsl.typed(where={self.where!r}, prove=False)\ndef gate({self.parameters}): pass", names)
        return names["gate"]


def _compile(source, name):
    file = f"{name[:-1]} {hash(source)}>"
    linecache.cache[file] = (0, None, source.splitlines(keepends=True), file)
    return compile(source, file, "exec")


@functools.cache  # JAX never forgets a class of pytree, so each is made once
def _run_preamble(preamble):
    names = {"__name__": "program"}
    exec(_compile(preamble, "<preamble>"), names)
    return names
