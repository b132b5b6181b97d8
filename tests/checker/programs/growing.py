"""A program is grown at one or two calls, so that it runs there. Whether it runs at all others is left to chance."""

import dataclasses
import itertools

from tests.checker.programs import grammar
from tests.checker.programs.calls import OMITTED, Call, abstractly, dtype_name, holds
from tests.checker.programs.grammar import AXES, EXACT, NAMES
from tests.checker.programs.program import PARAMETERS, Program

TRIES = 6


def generate(rng):
    while True:
        program = _outline(rng)
        samples = _samples(rng, program)
        grown = abstractly(lambda p=program, s=samples: _grow(rng, p, s), any(call.is_wide for call in samples))
        if grown is not None:
            return grown


def _fill(rng, template, **values):
    m, n = rng.sample(NAMES, 2)
    return template.format(m=m, n=n, k=rng.randint(1, 4), i=rng.randint(-2, 2), axis=rng.randint(-1, 1), **values)


def _weighted(rng, weights):
    return rng.choices(list(weights), weights.values())[0]


def _spelling(template, is_plain):
    return template if isinstance(template, str) else template[is_plain]


def _outline(rng):
    is_plain = rng.random() < 0.45
    wrappers = (
        {"": 6, "dsl.typed": 2, "dsl.jit": 1, "jax.jit": 1} if is_plain else {"": 1, "dsl.typed": 5, "dsl.jit": 4}
    )
    kinds = rng.sample(list(grammar.FEATURES), _weighted(rng, {0: 3, 1: 6, 2: 1.5}))
    offered = ([f for f in grammar.FEATURES[kind] if _spelling(f.declaration, is_plain)] for kind in kinds)
    offered = [features for features in offered if features]
    element = _weighted(rng, grammar.ARRAY_ELEMENTS if is_plain else grammar.TENSOR_ELEMENTS)
    program = Program(is_plain, element, tuple(map(rng.choice, offered)), _weighted(rng, wrappers))
    form = _weighted(rng, {"function": 7, "decorator": 1.3, "subclass": 0.8, "container": 2})
    if form == "decorator":
        decorator, is_last = rng.choice(grammar.DECORATORS), rng.random() < 0.5
        return dataclasses.replace(program, decorator=decorator, is_decorated_last=is_last)
    if rng.random() < 0.25 and (is_plain or program.is_typed):
        program = dataclasses.replace(program, where=_fill(rng, rng.choice(grammar.PRECONDITIONS)))
    if form == "subclass":
        return dataclasses.replace(program, override=rng.choice(grammar.OVERRIDES))
    return dataclasses.replace(program, container=rng.choice(list(grammar.RESULTS)) if form == "container" else "array")


def _samples(rng, program):
    """The first has the usual options. A second makes it likelier that the program is right."""
    samples, wanted = [], rng.randint(1, 2)
    while len(samples) < wanted:
        sizes = dict(zip(NAMES, rng.choices([2, 3, 4, 6], k=3), strict=True))
        picks = {choice.name: choice.options[0] for choice in program.choices}
        for choice in program.choices if samples else ():
            if choice.kind == "option":
                picks[choice.name] = rng.choice([option for option in choice.options if option.is_promised])
        samples += [Call(sizes, picks)] if holds(program.where, sizes) else []
    return samples


def _scope(program, call, before):
    """The names that the body sees."""
    scope, (x, y, z), keywords = call.values(program, program.names(), is_real=False)
    x = eval(before, scope | {"x": x})
    defaults = {"bias": None, "flag": False, "mode": "same", "scale": 0.5, "more": {}}
    given = {name: value for name, value in scope.items() if value is not OMITTED}
    return defaults | given | keywords | {"x": x, "y": y, "z": z, "a": x.shape[0]}


def _attempt(expression, scopes):
    """The value in each scope, if all are arrays of one modest rank."""
    try:
        code = compile(expression, "<step>", "eval")
        found = [eval(code, scope) for scope in scopes]
        return found if len({value.ndim for value in found}) == 1 and found[0].ndim <= 4 else None
    except Exception:
        return None


def _grow(rng, program, samples):
    # Half of the time, the body and its annotation are written as if there were no decorator or subclass.
    is_aware = rng.random() < 0.5
    before, after = program.decorator if program.decorator and is_aware else ("x", "out")
    scopes = [_scope(program, call, before) for call in samples]
    values, body, found = rng.sample(list(PARAMETERS), 3), [], None

    def step(templates):
        template = _spelling(rng.choice(templates), program.is_plain)
        return _fill(rng, template, p=rng.choice(values[-2:] if len(body) == 0 else values[-1:]), q=rng.choice(values))

    def branch(expression, conditions):
        other = rng.choice([step(grammar.SHAPE_STEPS), values[-1], expression, f"-({expression})"])
        return f"({expression}) if {_fill(rng, rng.choice(conditions))} else ({other})"

    plan = [(feature.steps, feature.conditions) for feature in program.features]
    plan += [(grammar.SHAPE_STEPS, grammar.CONDITIONS)] * rng.randint(0 if plan else 1, 1 if plan else 3)
    plan += [(grammar.DTYPE_STEPS, ())] * (rng.random() < (0.15 if program.element.is_category else 0.5))
    for templates, conditions in rng.sample(plan, len(plan)):
        for _ in range(TRIES):
            expression = step(templates)
            expression = branch(expression, conditions) if conditions and rng.random() < 0.3 else expression
            if (results := _attempt(expression, scopes)) is not None:
                values.append(name := f"v{len(body)}")
                body.append(f"{name} = {expression}")
                found = results
                for scope, result in zip(scopes, results, strict=True):
                    scope[name] = result
                break
    if found is None:
        return None
    if is_aware and program.override and "self" not in program.override:
        after = program.override
    found = _attempt(after, [scope | {"x": out, "out": out} for scope, out in zip(scopes, found, strict=True)])
    return found and _declare(rng, dataclasses.replace(program, body=tuple(body)), samples, found)


def _declare(rng, program, samples, results):
    """Annotate the result with what was seen, and now and then with something else."""

    def fitting(column):
        if set(column) == {11} and "batch" in samples[0].picks:
            return "*batch"
        return next((axis for axis in AXES if [eval(axis, {}, call.sizes) for call in samples] == list(column)), "_")

    axes = [fitting(column) for column in zip(*(result.shape for result in results), strict=True)]
    dtype = dtype_name(results[0])
    is_same = dtype == samples[0].picks["dtype"].word and rng.random() < 0.9
    if axes.count("*batch") > 1 or not (is_same or dtype in EXACT):
        return None
    if axes and rng.random() < (0.03 if program.container == "array" else 0.25):
        axes[rng.randrange(len(axes))] = rng.choice(list(itertools.islice(AXES, 8)))
    element = program.element if is_same else EXACT[dtype]
    return dataclasses.replace(program, result_element=element, result_shape=" ".join(axes))
