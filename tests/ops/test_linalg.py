import math

import numpy as np

import dsl
from dsl import f32
from tests.ops.extremes import widening
from tests.ops.harness import Case, T, operator_tests


def dominant(x):
    return x + 8 * np.eye(x.shape[-1])


def hermitian(x):
    return dominant(x @ x.conj().mT)


def solve_triangular(a, b, upper):
    return np.linalg.solve(np.triu(a) if upper else np.tril(a), b)


# Factors are unique only up to phases, so these compare their product and what the phases leave alone.
def svd_invariants(u, s, vh):
    rank = s.shape[-1]
    return (u[..., :rank] * s[..., None, :]) @ vh[..., :rank, :], s, u.conj().mT @ u, vh @ vh.conj().mT


def qr_invariants(q, r):
    return q @ r, q.conj().mT @ q, abs(r)


def eigh_invariants(values, vectors):
    return values, (vectors * values[..., None, :]) @ vectors.conj().mT


SQUARE, HERMITIAN = T("a n n", then=dominant), T("a n n", then=hermitian)
CASES = [
    Case(dsl.matmul, np.matmul, T("a b c"), T("c d"), returns="a b d"),
    Case(dsl.matmul, np.matmul, T("c"), T("a c d"), dtypes=f32, returns="a d"),
    Case(dsl.matmul, np.matmul, T("c"), T("c"), dtypes=f32, returns=""),
    Case(dsl.matmul, np.matmul, T("a 1 b c"), T("1 e c d"), dtypes=f32, returns="a e b d"),
    Case(dsl.vecdot, np.vecdot, T("a b"), T("b"), returns="a"),
    Case(dsl.vecdot, np.vecdot, T("a b c"), T("b 1"), axis=-2, dtypes=f32, returns="a c"),
    Case(dsl.outer, np.outer, T("a"), T("b"), returns="a b"),
    Case(dsl.tensordot, np.tensordot, T("a b c"), T("b c d"), returns="a d"),
    Case(dsl.tensordot, np.tensordot, T("a b c"), T("c d a"), ((0, 2), (2, 0)), dtypes=f32, returns="b d"),
    Case(dsl.tensordot, np.tensordot, T("a b"), T("c"), 0, dtypes=f32, returns="a b c"),
    Case(dsl.trace, widening(np.linalg.trace), T("a b b"), returns="a"),
    Case(dsl.diagonal, np.linalg.diagonal, T("a b b"), returns="a b"),
    Case(dsl.diagonal, np.linalg.diagonal, T("b c"), offset=-1, dtypes=f32),
    Case(dsl.vector_norm, np.linalg.vector_norm, T("a b"), axis=1, returns="a"),
    *[Case(dsl.vector_norm, np.linalg.vector_norm, T("a b"), ord=p, dtypes=f32) for p in (0, 1, 3, -math.inf)],
    Case(dsl.solve, np.linalg.solve, SQUARE, T("n b"), returns="a n b"),
    Case(dsl.solve, np.linalg.solve, SQUARE, T("n"), dtypes=f32, returns="a n"),
    Case(dsl.solve_triangular, solve_triangular, SQUARE, T("n b"), upper=False, returns="a n b"),
    Case(dsl.solve_triangular, solve_triangular, SQUARE, T("n"), upper=True, dtypes=f32, returns="a n"),
    Case(dsl.inv, np.linalg.inv, SQUARE, returns="a n n"),
    Case(dsl.cholesky, np.linalg.cholesky, HERMITIAN, returns="a n n"),
    Case(dsl.cholesky, np.linalg.cholesky, HERMITIAN, upper=True, dtypes=dsl.c64),
    Case(dsl.svd, np.linalg.svd, T("a c b"), through=svd_invariants, returns=("a c c", "a _", "a b b")),
    Case(
        dsl.svd,
        np.linalg.svd,
        T("n n"),
        full_matrices=False,
        through=svd_invariants,
        dtypes=f32,
        returns=("n n", "n", "n n"),
    ),
    Case(dsl.qr, np.linalg.qr, T("a c b"), through=qr_invariants, returns=("a c _", "a _ b")),
    Case(dsl.qr, np.linalg.qr, T("c b"), mode="complete", through=qr_invariants, dtypes=f32, returns=("c c", "c b")),
    Case(dsl.eigh, np.linalg.eigh, HERMITIAN, through=eigh_invariants, returns=("a n", "a n n")),
    Case(dsl.det, np.linalg.det, SQUARE, returns="a"),
    Case(dsl.slogdet, np.linalg.slogdet, T("a n n"), returns=("a", "a")),
]
TestOperators = operator_tests(CASES)
