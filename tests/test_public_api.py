"""What is public keeps working in every later release. Add to these lists deliberately, and never remove from them."""

import inspect
import pkgutil
import re

import pytest

import dsl
from tests.manual import PAGES

PUBLIC = {
    "dsl": """
        DTypeError Permutation ShapeError Tensor TensorTypeError TensorTypeWarning abs acos acosh add all any arange
        argmax argmin argsort asin asinh associative_scan astype atan atan2 atanh attention avg_pool bf16
        binary_cross_entropy bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor
        bool_ broadcast_arrays broadcast_shapes broadcast_to buffer c128 c64 ceil chain check checkpoint cholesky clip
        concat concat_from_sequence cond conj conv conv_transpose copysign cos cosh count_nonzero cross_entropy
        cumulative_prod cumulative_sum custom_vjp det diagonal diff dims divide dynamic_slice dynamic_update_slice
        eigh einsum elu equal erf exp expand_dims expect expm1 export eye f16 f32 f64 fft finfo flip floor
        floor_divide fori_loop full full_like gelu grad greater greater_equal group_norm hessian hypot i16 i32 i64 i8
        iinfo imag inv isdtype isfinite isin isinf isnan jacobian jit jvp layer_norm leaky_relu less less_equal lift
        like linalg linspace log log10 log1p log2 log_sigmoid log_softmax logaddexp logical_and logical_not logical_or
        logical_xor logsumexp matmul matrix_transpose max max_pool maximum mean meshgrid min minimum moveaxis multiply
        negative nextafter nonzero not_equal one_hot ones ones_like operator outer pad permute_dims positive pow prod
        qr random real rearrange reciprocal record relu remainder repeat reshape resize rms_norm roll round rsqrt scan
        scatter searchsorted segment_max segment_min segment_sum shard sigmoid sign signbit silu sin sinh slogdet
        softmax softplus solve solve_triangular sort special split split_to_sequence sqrt square squeeze stack std
        stop_gradient string subtract sum svd switch take take_along_axis tan tanh tensor tensordot tile top_k trace
        translate tree tril triu trunc typed u16 u32 u64 u8 unique_all unique_counts unique_inverse unique_values
        unstack value_and_grad var vecdot vector_norm vjp vmap where while_loop within zeros zeros_like
    """,
    "dsl.fft": """
        fft fftfreq fftn fftshift hfft ifft ifftn ifftshift ihfft irfft irfftn rfft rfftfreq rfftn
    """,
    "dsl.linalg": """
        cho_solve cholesky cross det diagonal eig eigh eigvals eigvalsh expm inv matmul matrix_norm matrix_power
        matrix_rank matrix_transpose outer pinv qr slogdet solve solve_triangular svd svdvals tensordot trace vecdot
        vector_norm
    """,
    "dsl.special": """
        betainc betaln digamma erf erfc erfinv gamma gammainc gammaincc gammaln i0 i0e i1 i1e log_ndtr logit logsumexp
        ndtr ndtri sinc xlog1py xlogy zeta
    """,
    "dsl.random": """
        bernoulli beta binomial categorical cauchy chisquare choice dirichlet exponential fold_in gamma gumbel key
        laplace logistic lognormal multivariate_normal normal permutation poisson randint split t truncated_normal
        uniform
    """,
    "dsl.tree": "cast combine map partition replace stack summary",
    "dsl.nn": """
        BatchNorm Conv1d Conv2d ConvTranspose1d ConvTranspose2d Dropout Embedding GRUCell GatedMLP GroupNorm
        GroupedConv1d GroupedConv2d GroupedQueryAttention KVCache LSTMCell LayerNorm Linear MLP MultiHeadAttention
        RMSNorm Rotary
    """,
    "dsl.io": "BundleReader Checkpoint CheckpointError LampReader load open orbax_args read_lamp save",
    "dsl.onnx": "Model ModelError backend load opset",
    "dsl.onnx.backend": "is_compatible prepare run_model run_node supports_device",
    "typeclasses": """
        Complex DTypeError Element Floating Inexact Integral Numeric Real ShapeError Signed TensorBuilder
        TensorTypeError Unsigned bf16 bool_ builder_of c128 c64 f16 f32 f64 i16 i32 i64 i8 register_builder string u16
        u32 u64 u8
    """,
    "dsl.Tensor": """
        T address all any argmax array astype broadcast device dtype equals fingerprint get item mT map max mean min
        ndim pad require_nonempty reshape set shape size squash sum to_device tolist transpose
    """,
}
MODULES = [name for name in PUBLIC if name != "dsl.Tensor"]


@pytest.mark.parametrize("owner", PUBLIC)
def test_the_public_names_are_just_these(owner):
    found = pkgutil.resolve_name(owner)
    names = found.__all__ if owner in MODULES else [name for name in dir(found) if not name.startswith("_")]

    assert sorted(names) == PUBLIC[owner].split()
    assert all(hasattr(found, name) for name in names)


def test_every_other_module_is_private():
    modules = [module.name for module in pkgutil.walk_packages(dsl.__path__, "dsl.")]

    assert {name for name in modules if "._" not in name} == {name for name in MODULES if name.startswith("dsl.")}


@pytest.mark.parametrize("owner", MODULES)
def test_every_public_name_has_a_docstring_and_is_in_the_manual(owner):
    module = pkgutil.resolve_name(owner)
    words = {word for page in PAGES for word in re.findall(r"\w+", page.read_text(encoding="utf-8"))}

    assert [name for name in module.__all__ if name not in words] == []
    assert [name for name in module.__all__ if not inspect.getdoc(getattr(module, name))] == []
