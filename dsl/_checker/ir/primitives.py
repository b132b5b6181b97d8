"""Families of primitives, by what they do with the elements of their operands."""


def named(names: str | frozenset[str]) -> frozenset[str]:
    return frozenset(names.split()) if isinstance(names, str) else names


ORDERINGS = named("lt le gt ge")
COPIES = named("convert_element_type copy stop_gradient name sharding_constraint device_put reduce_precision dsl_guard")
COMBINING = ORDERINGS | named("add add_any sub mul div rem pow max min atan2 and or xor eq ne select_n clamp complex")
ELEMENTWISE = (COPIES | COMBINING) | named(
    "neg abs sign not exp exp2 expm1 log log1p sqrt rsqrt cbrt square integer_pow logistic tanh sin cos tan "
    "asin acos atan sinh cosh asinh acosh atanh erf erfc erf_inv lgamma digamma floor ceil round is_finite "
    "real imag conj shift_left shift_right_logical shift_right_arithmetic"
)
REDUCTIONS = named("reduce_sum reduce_max reduce_min reduce_prod reduce_and reduce_or argmax argmin")
DRAWS = named("random_bits random_gamma threefry2x32 rng_bit_generator")
SCATTERS = named("scatter scatter_add scatter_sub scatter_mul scatter_min scatter_max")
INDEXING = SCATTERS | named("gather static_gather dynamic_slice dynamic_update_slice")
CONTROL = named("carry scan_in scan_out loop_out branch_out")
GUARD = "dsl_guard"
STAND_IN = "dsl_stand_in"
"""The `name` of an array that has the type of a typed call's result, and not its values."""
SLICES = named("slice static_gather")
VIEWS = named("broadcast_in_dim reshape squeeze transpose")
"""They keep every element."""
FORMS = VIEWS | COPIES
"""They change only the shape or the dtype."""
PICKS = VIEWS | SLICES | named("dynamic_slice rev unstack split tile scan_in scan_out")
"""Their results hold only elements of their first operand."""
MOVES = PICKS | {"concatenate", "stack"}
