import jax
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import mlir

from dsl._compat.jaxprs import equations
from dsl._compat.lowering import device_count, is_for_export, keep_out_of_log
from dsl._compat.rewriting import bind, interpret, rewrite, run


def program(x):
    return lax.cond(x > 0, lambda: jax.jit(lax.neg)(x) + np.float32(1), lambda: x), lax.neg(x)


def test_an_equation_is_removed_at_any_depth():
    jaxpr = rewrite(jax.make_jaxpr(program)(1.0), lambda path: None if path[0].primitive is lax.neg_p else path[0])

    assert "neg" not in [equation.primitive.name for equation in equations(jaxpr)]
    assert run(jaxpr, [3.0]) == [4, 3]


def test_a_jaxpr_with_no_change_is_kept():
    jaxpr = jax.make_jaxpr(program)(1.0)

    assert rewrite(jaxpr, lambda path: path[0]) is jaxpr


def test_interpreting_each_equation_gives_the_programs_results():
    assert interpret(jax.make_jaxpr(program)(1.0), [3.0], bind) == [-2, -3]


def test_a_lowering_knows_of_an_export_and_of_its_devices():
    probe, seen = Primitive("probe"), []
    probe.def_abstract_eval(lambda x: x)
    mlir.register_lowering(
        probe, lambda context, x: seen.append((is_for_export(context), device_count(context))) or [x]
    )

    jax.jit(probe.bind).lower(1.0)
    jax.export.export(jax.jit(probe.bind))(1.0)

    assert seen == [(False, 1), (True, 1)]


def test_a_callbacks_error_can_be_kept_out_of_the_log(caplog):
    class Quiet(Exception):
        pass

    def logs(error):
        def fail():
            raise error

        caplog.clear()
        try:
            jax.pure_callback(fail, jax.ShapeDtypeStruct((), np.int8)).block_until_ready()
        except (ValueError, jax.errors.JaxRuntimeError):
            return bool(caplog.records)

    keep_out_of_log(Quiet)

    assert (logs(KeyError()), logs(Quiet())) == (True, False)
